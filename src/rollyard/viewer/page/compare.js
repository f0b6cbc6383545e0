// Two runs side by side, paired by task and seed.

import { meter, spanOf } from "./charts.js";
import { card, fill, h, table, tile } from "./dom.js";
import { count, counted, interval, number, percent, signed, toneOf } from "./format.js";
import { returnsOf } from "./run.js";

export async function comparePage(visit, a, b) {
  const page = h("div.stack");
  await visit.watch(() => `/compare/${a}/${b}`, ({ runs, paired, settled }) => {
    const across = spanOf(...runs.map((run) => run.overview.histogram));
    fill(page,
      h("div.row", h("h1.grow", h("span.a", a), h("span.dim", " against "), h("span.b", b)), h("a", { href: `/compare/${b}/${a}` }, "Swap")),
      !settled && h("p.note", { role: "status" }, "These figures cover only part of the episodes. The rest are being added."),
      paired ? tiles(paired) : settled && h("p.note", "These runs have no scored task and seed in common, so nothing is paired."),
      h("div.columns", runs.map((run, at) => side(run, "ab"[at], across))),
      paired && h("div.columns", h("div.stack", figures(paired), changes(paired)), h("div.stack", gaps(paired))),
      paired && achievements(paired));
  });
  visit.name([`${a} against ${b}`]);
  return page;
}

const isClear = ({ ci95 }) => Boolean(ci95 && (ci95[0] > 0 || ci95[1] < 0));

function tiles({ return: gap, unpaired, failed }) {
  const verdict = isClear(gap) ? `${gap.difference > 0 ? "b" : "a"} is ahead` : "Not clear";
  return h("div.tiles",
    tile("Return, b less a", signed(gap.difference), gap.ci95 ? `95% interval ${interval(gap.ci95)}` : interval(null), isClear(gap) ? toneOf(gap.difference) : ""),
    tile("Verdict", verdict, isClear(gap) ? "the interval leaves out zero" : "the gap may be chance"),
    tile("Pairs", count(gap.pairs), `unpaired: ${count(unpaired[0])} in a, ${count(unpaired[1])} in b`),
    tile("Failed", count(failed[0] + failed[1]), `${count(failed[0])} in a, ${count(failed[1])} in b`, failed[0] + failed[1] ? "bad" : ""));
}

function side(run, letter, across) {
  return card([h(`span.${letter}`, `${letter}: `), h(`a.${letter}`, { href: `/runs/${run.id}` }, run.id)],
    `${run.env}, played by ${run.policy} · ${counted(run.episodes, "episode")}`,
    returnsOf(run, { across, tone: letter, height: 170 }));
}

/** A clear difference is bold, and not coloured: only its author knows if more of it is better. */
const cells = (each, as) => [
  as(each.a), as(each.b),
  h(isClear(each) ? "b" : "span.dim", signed(each.difference, as), isClear(each) ? " *" : ""),
  h("span.dim", interval(each.ci95, as)),
];
const COLUMNS = [">a", ">b", ">b less a", ">95% interval"], CLEAR = "* marks an interval that leaves out zero";

function figures(paired) {
  const named = [["return", paired.return], ["return at worst", paired.worst_case],
    ...Object.entries(paired.agents).map(([name, each]) => [`return of ${name}`, each]), ...Object.entries(paired.metrics)];
  return card("Paired figures", CLEAR, table(["", ...COLUMNS], named.filter(([, each]) => each).map(([name, each]) => [name, ...cells(each, number)]), "tight"));
}

function achievements(paired) {
  const rows = Object.entries(paired.achievements)
    .sort(([, x], [, y]) => Math.abs(y.difference) - Math.abs(x.difference))
    .map(([name, each]) => [name, [meter(each.a, null, "a"), meter(each.b, null, "b")], ...cells(each, percent)]);
  return rows.length > 0 && card("Achievements", CLEAR, table(["", "", ...COLUMNS], rows, "tight"));
}

const changes = (paired) => paired.changes.length > 0 && card("Settings that differ", "from a to b", paired.changes.map((each) => h("p", each)));

function gaps(paired) {
  const row = ({ gap, sides }) => [
    sides[0].id.replace(/^[^/]+\//, ""),
    ...sides.map((each, at) => h(`a.${"ab"[at]}`, { href: `/runs/${each.id}`, "data-row": at === 0 && "", "aria-label": each.id }, number(each.return))),
    signed(gap),
  ];
  return card("Widest gaps", "open a return to read its episode",
    paired.gaps.length ? table(["seed", ">a", ">b", ">b less a"], paired.gaps.map(row), "tight") : h("p.dim", "Every pair has the same return."));
}
