// The list of runs, live while they go.

import { meter } from "./charts.js";
import { fill, h, pager, pill, table } from "./dom.js";
import { address, count, dollars, number, when } from "./format.js";
import { trainingList } from "./training.js";
import { go } from "./visit.js";

export const PAGE_ROWS = 50;

export async function runsPage(visit) {
  const query = { find: visit.query.find, skip: Number(visit.query.skip) || null };
  let picked = JSON.parse(sessionStorage.picked ?? "[]");
  const place = h("p.dim"), list = h("div.card", { id: "rows" }), trained = h("div"), picks = h("div.row");
  const compare = h("button", { onclick: () => go(`/compare/${picked.join("/")}`) }, "Compare");
  const tasks = h("button", { onclick: () => go(`/tasks/${picked.join("/")}`) }, "By task");

  function choose(ids) {
    sessionStorage.picked = JSON.stringify((picked = ids));
    for (const box of list.querySelectorAll("input")) box.checked = picked.includes(box.value);
    compare.disabled = picked.length < 2;
    tasks.disabled = picks.hidden = !picked.length;
    fill(picks, h("span.dim", "Picked"),
      picked.map((id) => h("button.pill.a", { "aria-label": `Drop ${id}`, onclick: () => pick(id) }, `${id} ×`)),
      h("button.quiet", { onclick: () => choose([]) }, "Clear"));
  }
  const pick = (id) => choose(picked.includes(id) ? picked.filter((each) => each !== id) : [...picked, id]);

  const row = (run) => [
    h("input", { type: "checkbox", value: run.id, checked: picked.includes(run.id), "data-key": run.id, "aria-label": `Pick ${run.id}`, onchange: () => pick(run.id) }),
    [h("a", { href: `/runs/${run.id}`, "data-row": "" }, run.id), " ", stateOf(run)],
    run.env,
    run.policy,
    [count(run.episodes), run.episodes < run.planned && [h("span.dim.wide", ` of ${count(run.planned)}`), meter(run.episodes / run.planned)]],
    h(run.failed ? "span.bad" : "span.dim", count(run.failed)),
    number(run.mean_return),
    run.spent ? dollars(run.spent) : h("span.dim", "–"),
    h("span.dim", when(run.created_at)),
  ];

  const look = await visit.watch(() => address("/runs", query), ({ store, runs, total, trainings }) => {
    fill(trained, trainingList(trainings));
    place.textContent = store;
    const none = query.find || query.skip ? "No run matches." : ["No runs yet. ", h("code", "rollyard eval crafter"), " makes one, and it will show here."];
    fill(list,
      runs.length ? table(["", "run", "environment", "policy", ">episodes", ">failed", ">return", ">known cost", ">started"], runs.map(row), "runs") : h("p.empty", none),
      skipping("/", query, runs.length, total));
  });

  function find(event) {
    Object.assign(query, { find: event.target.value, skip: null });
    history.replaceState(null, "", address("/", query));
    visit.remember();
    look().catch(() => {});
  }

  choose(picked);
  visit.remember();
  visit.name(["Runs"]);
  visit.keys = { x: () => document.activeElement.closest("tr")?.querySelector("input")?.click(), c: () => compare.click() };
  return [
    h("div.row",
      h("div.grow.title", h("h1", "Runs"), place),
      h("input", { type: "search", placeholder: "Find a run", "aria-label": "Find a run", value: query.find, "data-find": "", oninput: find }),
      compare, tasks),
    picks,
    list,
    trained,
  ];
}

export function stateOf(run) {
  if (run.live) return pill("● live", "good");
  if (run.training) return pill("trained on");
  return run.episodes < run.planned ? pill("unfinished") : !run.planned && pill("served");
}

/** The pager of a list whose address has `skip`. With no `total`, `more` says whether it goes on. */
export function skipping(path, query, shown, total, more = (query.skip ?? 0) + shown < total) {
  const before = query.skip ?? 0, to = (skip) => `${address(path, { ...query, skip: Math.max(skip, 0) || null })}#rows`;
  return pager({ before, shown, total, previous: before > 0 && to(before - PAGE_ROWS), next: more && to(before + PAGE_ROWS) });
}

/** A note on each of these runs whose figures are not its last. */
export const partialNotes = (runs) => runs.filter((run) => run.live || run.episodes < run.planned).map((run) =>
  h("p.note", { role: "status" }, `${run.id} is ${run.live ? "live" : "partial"}: ${count(run.episodes)} of ${count(run.planned)} episodes have been played.`));
