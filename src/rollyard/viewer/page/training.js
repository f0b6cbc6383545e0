// One training: its state, its arms, its learning curves and its evaluations, live while it goes.

import { curves, meter, TONES } from "./charts.js";
import { card, fill, h, pill, table } from "./dom.js";
import { brief, count, counted, interval, number } from "./format.js";

const CURVES = { return: "Return", length: "Episode length", entropy: "Entropy", value_loss: "The critic's loss", kl: "Divergence in an update", loss: "Loss", accuracy: "Tokens predicted right", equal_groups: "Groups with no signal", unusable: "Unusable turns", cut_off: "Replies cut off", same_calls: "Episodes that make the same calls", crashed: "Episodes that crash a tool" };

export async function trainingPage(visit, id) {
  const page = h("div.stack");
  await visit.watch(() => `/trainings/${id}`, ({ recipe, folder, finished, live, members, arms }) => {
    const armNames = [...new Set(members.map((each) => each.arm))];
    const toneOf = ({ arm }) => TONES[armNames.indexOf(arm) % TONES.length];
    const chart = ([key, title]) => {
      const lines = members.map((each) => ({ name: each.name, tone: toneOf(each), points: each.curves[key] ?? [] }));
      const held = key === "return" ? members.map(heldOut).filter((line) => line.points.length) : [];
      const aside = held.length ? [h("b.a", "training"), " and ", h("b.b", "held out"), ", by steps"] : "by steps";
      return [...lines, ...held].some((line) => line.points.length) && card(title, aside, curves(title, [...lines, ...held]));
    };
    const row = (each) => [
      h(`b.${toneOf(each)}`, each.name),
      meter(each.steps / (each.planned_steps || 1), null, toneOf(each)),
      [count(each.steps), !each.finished && h("span.dim.wide", ` of ${count(each.planned_steps)}`)],
      `${count(Math.round(each.seconds))} s`,
    ];
    const armHeading = (each) => h("th.number", h(`b.${toneOf(each)}`, each.arm || "all"), ` (${counted(each.seeds, "seed")})`);
    visit.name([recipe]);
    fill(page,
      h("div.title", h("div.row", h("h1", recipe), live ? pill("● live", "good") : pill(finished ? "finished" : "stopped")), h("p.dim", folder)),
      members.map(warning),
      h("div.card", table(["model", "", ">steps", ">time"], members.map(row), "tight")),
      members.length > 1 && arms.length > 0 && card("Arms", "means over their finished seeds, with 95% intervals", figures(arms.map(armHeading), arms)),
      h("div.columns", Object.entries(CURVES).map(chart)),
      members.map(evaluations));
  });
  return page;
}

/** A fine-tuning's held-out return. Its evaluations are runs, unlike those of a network's stages. */
const heldOut = ({ evaluations: seen }) => ({
  name: "held out",
  tone: "b",
  points: seen.filter((each) => each.run_id && each.figures.return).map((each) => [each.steps, each.figures.return.value]),
});

function warning({ evaluations: seen }) {
  const first = seen.find((each) => each.warning);
  return first && h("p.note", { role: "alert" }, h("b.bad", `Warning at ${first.after}: `), first.warning);
}

/** A row for each metric, and a column for each evaluation or arm. */
function figures(headings, columns) {
  const names = [...new Set(columns.flatMap((each) => Object.keys(each.figures)))];
  const cell = (figure) => figure && [number(figure.value), figure.ci95 && h("span.dim.under", ` (${interval(figure.ci95)})`)];
  return table(["", ...headings], names.map((key) => [key, ...columns.map((each) => cell(each.figures[key]))]), "tight.wrapping");
}

function evaluations({ name, evaluations: seen }) {
  const columns = seen.flatMap((each) => [
    { heading: each.run_id ? each.after : `${each.after}, ${brief(each.steps)} steps`, figures: each.figures },
    ...(each.greedy ? [{ heading: `${each.after}, greedy`, figures: each.greedy }] : []),
  ]);
  return seen.length > 0 && card(name, "on seeds that it was not trained on", figures(columns.map((each) => `>${each.heading}`), columns));
}

/** For the list of runs. */
export const trainingList = (trainings) =>
  trainings.length > 0 && card("Trainings", null, table(["recipe", "folder"], trainings.map(({ id, recipe, folder, live }) =>
    [[h("a", { href: `/trainings/${id}`, "data-row": "" }, recipe), " ", live && pill("● live", "good")], h("span.dim.name", folder)])));
