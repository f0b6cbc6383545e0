// A table of tasks by runs: how often each run passed each task.

import { card, fill, h, table } from "./dom.js";
import { address, count, counted, number } from "./format.js";
import { partialNotes, skipping } from "./runs.js";
import { back } from "./visit.js";

const KINDS = { mixed: "mixed", never: "never passed", always: "always passed", unscored: "never scored" };

export async function tasksPage(visit, ids) {
  const page = h("div.stack"), names = ids.split("/"), query = { skip: Number(visit.query.skip) || null };
  await visit.watch(() => address(`/tasks/${ids}`, query), ({ runs, rows, listed, total, kinds, settled }) => {
    const shared = sharedStart(names).length;
    const heading = (run) => h("th.number", h("a.name", { href: `/runs/${run.id}`, title: run.id }, run.id.slice(shared)));
    const totals = Object.entries(KINDS).filter(([kind]) => kinds.some((each) => each[kind]))
      .map(([kind, title]) => [h("span.dim", title), ...kinds.map((each) => count(each[kind] ?? 0))]);
    const tasks = card("Tasks", "those with both passes and misses come first, and each opens its worst episode",
      rows.length ? table(["task", ...runs.map(heading)], rows.map(({ task, cells }) => [h("span.name", task), ...cells.map(cell)]), "tasks.wrapping") : h("p.empty", "No episode has been played."),
      skipping(`/tasks/${ids}`, query, rows.length, listed),
      listed < total && h("p.dim", `Of ${count(total)} in all. \`rollyard show RUN --by-task\` lists every one.`));
    tasks.id = "rows";
    fill(page,
      h("div.row", h("h1.grow", counted(total, "task")), names.length > 1 && h("a", { href: `/compare/${ids}` }, "Compare")),
      partialNotes(runs),
      !settled && h("p.note", { role: "status" }, "These figures cover only part of the episodes. The rest are being added."),
      totals.length > 0 && h("div.card", table(["", ...runs.map(heading)], totals, "tight.wrapping")),
      tasks);
  });
  visit.name(names.length > 1 ? [counted(names.length, "run"), `/compare/${ids}`] : [ids, back(`/runs/${ids}`)], ["by task"]);
  return page;
}

/** The leading parts that all the ids have, as those of one command do. */
function sharedStart([first, ...others]) {
  const starts = [...first.matchAll(/\./g)].map((dot) => first.slice(0, dot.index + 1));
  return (others.length && starts.findLast((start) => others.every((id) => id.startsWith(start)))) || "";
}

const cell = (task, at) => task
  ? h(`a.pill.${{ always: "good", never: "bad", mixed: "b" }[task.kind] ?? "dim"}`, { href: `/runs/${task.worst_episode}`, "data-row": at === 0 && "", title: `mean return ${number(task.mean_return)}` },
    task.scored ? `${count(task.passed)} of ${count(task.scored)}` : "failed")
  : h("span.dim", "–");
