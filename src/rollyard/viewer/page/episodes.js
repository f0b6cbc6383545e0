// A run's episodes, a page at a time. The order and the filter are in the address.

import { fill, h, pager, pill, table } from "./dom.js";
import { address, count, dollars, number } from "./format.js";
import { go } from "./visit.js";

const NAMED_ACHIEVEMENTS = 3;

export function episodeList(visit, id) {
  const { tag, sort = "seed", descending, low, high, after } = visit.query;
  const query = { tag, sort: visit.query.sort, descending, low, high };
  const changed = (changes) => `${address(`/runs/${id}`, { ...query, ...changes })}#rows`;
  const rows = h("div");
  const filter = h("select", { "aria-label": "Show only", "data-find": "", "data-key": "filter", onchange: () => go(changed({ tag: filter.value })) });

  function sortable(name, kind) {
    const current = name === sort;
    const to = current ? { descending: !descending } : { sort: name, descending: name !== "seed", low: null, high: null };
    return h(`th.${kind}`, { "aria-sort": current && (descending ? "descending" : "ascending") }, h("a", { href: changed(to), "data-key": name }, name));
  }

  const ready = visit.watch(() => address(`/runs/${id}/episodes`, { ...query, after }), ({ episodes, next, previous, before, total }) => {
    const priced = episodes.some((each) => each.cost);
    const headings = [sortable("seed", ""), sortable("return", "number"), sortable("turns", "number"), ">steps", ...(priced ? [">cost"] : []), "ending", ""];
    fill(rows,
      episodes.length ? table(headings, episodes.map((each) => row(each, priced)), "episodes") : h("p.empty", "No episode matches."),
      pager({ before, shown: episodes.length, total, previous: (previous != null || (after && !episodes.length)) && changed({ after: previous }), next: next && changed({ after: next }) }));
  });

  /** Changed in place, so that a list that is open stays open while the run goes on. */
  function offer(tags) {
    const counts = { all: 0, ...(tag && { [tag]: 0 }), ...tags };
    Object.entries(counts).forEach(([name, episodes]) => {
      const value = name === "all" ? "" : name;
      const option = [...filter.options].find((each) => each.value === value) ?? filter.appendChild(h("option", { value, selected: name === tag }));
      option.text = `${name.replace(":", ": ")} (${count(episodes)})`;
    });
  }

  const bounds = (low ?? high) != null && h("span.note",
    `${sort}${low ? ` from ${low}` : ""}${high ? ` to under ${high}` : ""} `,
    h("a", { href: changed({ low: null, high: null }) }, "clear"));
  const jump = h("input", {
    type: "text", size: 10, inputmode: "numeric", placeholder: "From seed", "aria-label": "From seed", "data-key": "jump",
    onkeydown: (event) => event.key === "Enter" && /^\d+$/.test(jump.value) && go(changed({ sort: null, descending: null, low: jump.value, high: null })),
  });
  const node = h("section.card", { id: "rows" }, h("div.row", h("h2.grow", "Episodes"), bounds, jump, filter), rows);
  return { node, ready, offer };
}

function row(episode, priced) {
  const { achievements, failure } = episode, earlier = achievements.length - NAMED_ACHIEVEMENTS;
  return [
    [h("a", { href: `/runs/${episode.episode_id}`, "data-row": "" }, episode.episode_id.replace(/^[^/]+\//, "")), episode.task_id && h("span.dim", `  ${episode.task_id}`)],
    number(episode.return),
    count(episode.turns),
    count(episode.env_steps),
    ...(priced ? [dollars(episode.cost)] : []),
    endingOf(episode),
    failure
      ? h("span.dim", failure.message.slice(0, 160))
      : h("div.pills", earlier > 0 && h("span.dim", `${earlier} more, then`), achievements.slice(-NAMED_ACHIEVEMENTS).map((name) => pill(name, "a"))),
  ];
}

export const endingOf = ({ status, ending }) => pill(ending, { failed: "bad", truncated: "b" }[status]);
