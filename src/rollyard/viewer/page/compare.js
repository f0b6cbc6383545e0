// Runs side by side, each paired with the first by task and seed.

import { meter, spanOf, TONES } from "./charts.js";
import { card, fill, h, table, tile } from "./dom.js";
import { count, counted, dollars, interval, number, percent, signed, toneOf } from "./format.js";
import { returnsOf } from "./run.js";
import { partialNotes, stateOf } from "./runs.js";

export async function comparePage(visit, ids) {
  const page = h("div.stack"), names = ids.split("/"), [a, b] = names, isPair = names.length === 2;
  const title = isPair ? [h("span.a", a), h("span.dim", " against "), h("span.b", b)] : counted(names.length, "run");
  await visit.watch(() => `/compare/${ids}`, ({ runs, settled, differences }) => {
    const across = spanOf(...runs.map((run) => run.overview.histogram)), paired = isPair && runs[1].paired;
    fill(page,
      h("div.row", h("h1.grow.title", title), h("a", { href: `/tasks/${ids}` }, "By task"), isPair && h("a", { href: `/compare/${b}/${a}` }, "Swap")),
      partialNotes(runs),
      !settled && h("p.note", { role: "status" }, "These figures cover only part of the episodes. The rest are being added."),
      isPair ? paired ? tiles(paired, runs) : settled && h("p.note", "These runs have no scored task and seed in common, so nothing is paired.") : ranking(runs),
      !isPair && settings(runs, differences),
      h("div.columns", runs.map((run, at) => side(run, at, isPair, across))),
      paired && h("div.columns", h("div.stack", figures(paired), changes(paired)), h("div.stack", gaps(paired))),
      paired && achievements(paired));
  });
  visit.name([isPair ? `${a} against ${b}` : counted(names.length, "run")]);
  return page;
}

const isClear = ({ ci95 }) => Boolean(ci95 && (ci95[0] > 0 || ci95[1] < 0));
const toneAt = (at) => TONES[at % TONES.length];

function verdict({ ahead, return: gap, worst_case: worst }, [a, b]) {
  if (ahead) return [`${ahead} is ahead`, "the interval leaves out zero"];
  if (a.env !== b.env) return ["No verdict", "the environments differ"];
  if (worst && (isClear(gap) || isClear(worst))) return ["No verdict", `with failures as losses, it is ${signed(worst.difference)}`];
  return ["Not clear", "the gap may be chance"];
}

function tiles(paired, runs) {
  const { return: gap, unpaired, failed, cost } = paired;
  return h("div.tiles",
    tile("Return, b less a", signed(gap.difference), gap.ci95 ? `95% interval ${interval(gap.ci95)}` : interval(null), paired.ahead ? toneOf(gap.difference) : ""),
    tile("Verdict", ...verdict(paired, runs)),
    tile("Pairs", count(gap.pairs), `unpaired: ${count(unpaired[0])} in a, ${count(unpaired[1])} in b`),
    tile("Failed", count(failed[0] + failed[1]), `${count(failed[0])} in a, ${count(failed[1])} in b`, failed[0] + failed[1] ? "bad" : ""),
    cost && tile("An episode of b costs", dollars(cost.b), `one of a, ${dollars(cost.a)}`));
}

function ranking(runs) {
  const priced = runs.some((run) => run.overview.model.calls);
  const row = ({ overview: report, paired, ...run }, at) => [
    [h(`a.name.${toneAt(at)}`, { href: `/runs/${run.id}`, "data-row": "" }, run.id), " ", stateOf(run)],
    [number(report.mean_return), report.ci95 && h("span.dim.under", ` (${interval(report.ci95)})`)],
    paired ? h("a", { href: `/compare/${runs[0].id}/${run.id}` }, h(paired.ahead ? `b.${toneOf(paired.return.difference)}` : "span.dim", signed(paired.return.difference), paired.ahead && " *"),
      paired.return.ci95 && h("span.dim.under", ` (${interval(paired.return.ci95)})`)) : h("span.dim", at ? "no pairs" : "–"),
    h(run.failed ? "span.bad" : "span.dim", count(run.failed)),
    ...(priced ? [dollars(report.cost)] : []),
  ];
  return card("Returns", "* marks a clear difference, also with each failure as the worst return",
    table(["run", ">mean return", ">less the first", ">failed", ...(priced ? [">cost"] : [])], runs.map(row), "wrapping"));
}

const OF_THE_POLICY = ["the policy's model", "the policy's provider"];

/** For each setting that differs: each of its values, and the runs that have it. */
function settings(runs, differences) {
  const rows = Object.entries(differences).filter(([name]) => !OF_THE_POLICY.includes(name)).flatMap(([name, values]) => [...new Set(values)].map((value, at) => [
    at ? "" : name,
    h("code.name", value === "null" ? "unset" : value.slice(0, 300)),
    h("div.pills", runs.map((run, place) => values[place] === value && h(`span.name.${toneAt(place)}`, run.id))),
  ]));
  return rows.length > 0 && card("Settings that differ", null, table(["setting", "value", "runs"], rows));
}

function side(run, at, isPair, across) {
  const tone = toneAt(at);
  return card([isPair && h(`span.${tone}`, `${tone}: `), h(`a.${tone}`, { href: `/runs/${run.id}` }, run.id)],
    `${run.env}, played by ${run.policy} · ${counted(run.episodes, "episode")}`,
    returnsOf(run, { across, tone, height: 170 }));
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
  const row = ({ name, gap, sides }) => [
    name,
    ...sides.map((each, at) => [
      each.episodes > 1 && h("span.dim", `mean of ${count(each.episodes)}: `),
      h(`a.${"ab"[at]}`, { href: `/runs/${each.id}`, "data-row": at === 0 && "", "aria-label": each.id }, number(each.return)),
    ]),
    signed(gap),
  ];
  return card("Widest gaps", "open a return to read an episode",
    paired.gaps.length ? table(["seed or task", ">a", ">b", ">b less a"], paired.gaps.map(row), "tight") : h("p.dim", "Every pair has the same mean return."));
}
