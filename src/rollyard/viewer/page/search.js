// Finding text in transcripts.

import { fill, h, table } from "./dom.js";
import { address, count } from "./format.js";
import { skipping } from "./runs.js";
import { back, go } from "./visit.js";

export async function searchPage(visit) {
  const { text = "", run } = visit.query, query = { text, run, skip: Number(visit.query.skip) || null };
  const list = h("div.card", { id: "rows" }, h("p.empty", "Find what any agent, model or environment said, in any letter case."));
  const box = h("input.grow", {
    type: "search", value: text, placeholder: "Text in a transcript", "aria-label": "Text in a transcript", "data-find": "", "data-key": "text",
    onkeydown: (event) => event.key === "Enter" && search(),
  });
  const search = () => go(address("/search", { text: box.value, run }));

  // Asked again only while the index is being made, as a search may read many episodes.
  async function look() {
    const { hits, more, left } = await visit.get(address("/search", query));
    fill(list,
      left > 0 && h("p.note", { role: "status" }, `${count(left)} episodes are still being indexed, so there may be more.`),
      hits.length ? table(["episode", ">turn", ""], hits.map((hit) => row(hit, text))) : !left && h("p.empty", "No episode has that text."),
      skipping("/search", query, hits.length, null, more));
    if (left) look().catch((error) => visit.over || fill(list, h("p.empty.bad", error.message)));
  }

  if (text.trim()) await look();
  else visit.shown = () => box.focus();
  visit.name(...(run ? [[run, back(`/runs/${run}`)]] : []), ["Search"]);
  return [
    h("div.row", h("h1", "Search"), run && h("span.note", `in ${run} `, h("a", { href: address("/search", { text }) }, "clear"))),
    h("div.row", box, h("button", { onclick: search }, "Search")),
    list,
  ];
}

function row({ episode_id: id, turn, excerpt }, text) {
  const wanted = text.trim().replace(/\s+/g, " "), at = excerpt.toLowerCase().indexOf(wanted.toLowerCase()), end = at + wanted.length;
  return [
    h("a.name", { href: address(`/runs/${id}`, { view: "transcript", turn }), "data-row": "" }, id),
    count(turn),
    h("code.name", at < 0 ? excerpt : [excerpt.slice(0, at), h("mark", excerpt.slice(at, end)), excerpt.slice(end)]),
  ];
}
