// The charts, as SVG that takes its colours from the page.

import { h } from "./dom.js";
import { brief, count, counted, number } from "./format.js";

const WIDTH = 600, LEFT = 44, RIGHT = 12, TOP = 18, BOTTOM = 22, ONE_BAR = 18;

// In halves, as the gap between two numbers may be more than a number can hold.
const scale = ([from, to], [start, end]) => (value) => start + ((value / 2 - from / 2) / (to / 2 - from / 2 || 1)) * (end - start);

/** About `wanted` round values between the two. */
function ticks([from, to], wanted, least = 0) {
  const rough = Math.max(to / wanted - from / wanted, least) || 1;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((times) => unit * times >= rough);
  const first = Math.ceil(from / step - 1e-9);
  return Array.from({ length: Math.floor(to / step + 1e-9) - first + 1 }, (_, at) => (first + at) * step + 0);
}

/** Each value with its label, in all its digits but a float's error. Long labels are thinned out. */
function labelled(values) {
  const labels = values.map((value) => brief(value, 13));
  const stride = labels.some((text) => text.length > 8) ? 2 : 1;
  return values.map((value, at) => [value, labels[at]]).filter((_, at) => at % stride === 0);
}

/** Axes over the two ranges. `draw` gets the scales, and gives what goes on them. */
function chart({ label, across, up, height, whole, leastAcross = 0 }, draw) {
  const x = scale(across, [LEFT, WIDTH - RIGHT]), y = scale(up, [height - BOTTOM, TOP]);
  return h("svg.chart", { viewBox: `0 0 ${WIDTH} ${height}`, role: "group", "aria-label": label },
    ticks(up, 5, whole ? 1 : 0).map((value) => [
      h("line.rule", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
      h("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, brief(value)),
    ]),
    labelled(ticks(across, 8, leastAcross)).map(([value, text]) => h("text.tick", { x: x(value), y: height - 5, "text-anchor": "middle" }, text)),
    draw(x, y));
}

/** The range that several histograms share, with room at the sides if there is only one bin. */
export function spanOf(...spreads) {
  const edges = spreads.flatMap((each) => each?.edges ?? []);
  const low = Math.min(...edges), high = Math.max(...edges);
  const room = spreads.every((each) => !each || each.counts.length === 1) ? (high - low) * 4 : 0;
  return [Math.max(low - room, -Number.MAX_VALUE), Math.min(high + room, Number.MAX_VALUE)];
}

/** `link` gives the address of the episodes between two returns. */
export function histogram({ edges, counts }, { mean, link, across, tone = "a", height = 220 }) {
  const most = Math.max(...counts);
  return chart({ label: "Episodes by return", across, up: [0, most], height, whole: true }, (x, y) => [
    counts.map((episodes, at) => {
      const [low, high] = edges.slice(at);
      // One bin means one value, which has a place and no breadth.
      const box = counts.length === 1 ? { x: x(mean) - ONE_BAR / 2, width: ONE_BAR } : { x: x(low) + 0.5, width: Math.max(x(high) - x(low) - 1, 1) };
      return episodes ? h(`svg:a.${tone}`, { href: link(low, high), "data-key": `bar ${tone} ${at}` },
        h("title", `${counted(episodes, "episode")} ${counts.length === 1 ? `of ${brief(mean, 13)}` : `from ${brief(low, 13)} to under ${brief(high, 13)}`}`),
        h("rect.target", { ...box, y: y(most), height: y(0) - y(most) }),
        h("rect.area", { ...box, y: Math.min(y(episodes), y(0) - 2), height: Math.max(y(0) - y(episodes), 2), rx: 2 })) : null;
    }),
    mean != null && [
      h("line.mark", { x1: x(mean), x2: x(mean), y1: TOP - 3, y2: y(0) }),
      h("text", { x: Math.min(Math.max(x(mean), LEFT + 30), WIDTH - 40), y: TOP - 7, "text-anchor": "middle" }, `mean ${number(mean)}`),
    ],
  ]);
}

/** A share from 0 to 1, with its interval. */
export function meter(share, ends, tone = "a") {
  const part = (kind, from, to) => h(`i.${kind}`, { style: { left: `${from * 100}%`, width: `${(to - from) * 100}%` } });
  return h(`div.meter.${tone}`, part("", 0, share), ends ? part("reach", ...ends) : null);
}

/** The return so far at each turn, with a line that `moveTo` puts at a turn. */
export function timeline(totals) {
  const range = totals.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [0, 0]);
  const x = scale([0, totals.length - 1], [0, 100]), y = scale(range, [38, 2]);
  const steps = totals.map((value, turn) => (value === totals[turn - 1] ? "" : `H${x(turn)}V${y(value)}`)).join("");
  const mark = h("line.mark", { y1: 0, y2: 40, "vector-effect": "non-scaling-stroke" });
  const label = `The return so far, over ${count(totals.length - 1)} turns`;
  const node = h("svg.chart.a", { viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": label },
    h("path.area", { d: `M0 ${y(0)}${steps}H100V${y(0)}Z`, opacity: 0.12 }),
    h("path.curve", { d: `M0 ${y(0)}${steps}H100` }),
    mark);
  return { node, moveTo: (turn) => ["x1", "x2"].forEach((end) => mark.setAttribute(end, x(turn))) };
}

export const TONES = ["a", "b", "c", "d", "e", "f", "dim"];

/** Lines of [step, value] on shared axes. */
export function curves(label, lines) {
  const points = lines.flatMap((line) => line.points), values = points.map(([, value]) => value);
  const ranges = { across: [0, Math.max(...points.map(([step]) => step))], up: [Math.min(0, ...values), Math.max(...values)] };
  return chart({ label, ...ranges, height: 220, leastAcross: 1 }, (x, y) =>
    lines.map(({ name, tone, points: own }) => own.length > 0 &&
      h(`path.curve.${tone}`, { d: `M${own.map(([step, value]) => `${x(step)} ${y(value)}`).join("L")}h0`, "stroke-linecap": "round" }, h("title", name))));
}
