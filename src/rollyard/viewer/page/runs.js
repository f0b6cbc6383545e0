// The list of runs, live while they go.

import { meter } from "./charts.js";
import { fill, h, pill, table } from "./dom.js";
import { address, count, number, when } from "./format.js";
import { trainingList } from "./training.js";
import { go } from "./visit.js";

export async function runsPage(visit) {
  const query = { find: visit.query.find, skip: visit.query.skip };
  let picked = [];
  const place = h("p.dim"), list = h("div.card"), trained = h("div");
  const compare = h("button", { disabled: true, onclick: () => go(`/compare/${picked.join("/")}`) }, "Compare two");

  function pick(id) {
    picked = picked.includes(id) ? picked.filter((each) => each !== id) : [...picked, id].slice(-2);
    for (const box of list.querySelectorAll("input")) box.checked = picked.includes(box.value);
    compare.disabled = picked.length < 2;
  }

  const row = (run) => [
    h("input", { type: "checkbox", value: run.id, checked: picked.includes(run.id), "data-key": run.id, "aria-label": `Pick ${run.id}`, onchange: () => pick(run.id) }),
    [h("a", { href: `/runs/${run.id}`, "data-row": "" }, run.id), " ", stateOf(run)],
    run.env,
    run.policy,
    [count(run.episodes), run.episodes < run.planned && [h("span.dim", ` of ${count(run.planned)}`), meter(run.episodes / run.planned)]],
    h(run.failed ? "span.bad" : "span.dim", count(run.failed)),
    number(run.mean_return),
    h("span.dim", when(run.created_at)),
  ];

  const look = await visit.watch(() => address("/runs", query), ({ store, runs, next, trainings }) => {
    fill(trained, trainingList(trainings));
    place.textContent = store;
    const none = query.find || query.skip ? "No run matches." : ["No runs yet. ", h("code", "rollyard eval crafter"), " makes one, and it will show here."];
    fill(list,
      runs.length ? table(["", "run", "environment", "policy", ">episodes", ">failed", ">mean return", ">started"], runs.map(row), "runs") : h("p.empty", none),
      pager(query.skip && address("/", { find: query.find }), next && address("/", { ...query, skip: next })));
  });

  function find(event) {
    Object.assign(query, { find: event.target.value, skip: null });
    history.replaceState(null, "", address("/", query));
    look().catch(() => {});
  }

  visit.name(["Runs"]);
  visit.keys = { x: () => document.activeElement.closest("tr")?.querySelector("input")?.click(), c: () => compare.click() };
  return [
    h("div.row",
      h("div.grow", h("h1", "Runs"), place),
      h("input", { type: "search", placeholder: "Find a run", "aria-label": "Find a run", value: query.find, "data-find": "", oninput: find }),
      compare),
    list,
    trained,
  ];
}

export function stateOf(run) {
  if (run.live) return pill("● live", "good");
  return run.episodes < run.planned && pill("unfinished");
}

export function pager(first, next) {
  if (!first && !next) return null;
  return h("div.row",
    first ? h("a", { href: first, "data-key": "first" }, "← First page") : null,
    h("span.grow"),
    next ? h("a", { href: next, "data-key": "next" }, "Next page →") : null);
}
