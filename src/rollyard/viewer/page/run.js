// One run: its figures, and under them its episodes.

import { histogram, meter, spanOf } from "./charts.js";
import { card, fill, fold, h, pill, table, tile } from "./dom.js";
import { episodeList } from "./episodes.js";
import { address, brief, count, counted, dollars, interval, number, percent, when } from "./format.js";
import { stateOf } from "./runs.js";

export async function runPage(visit, id) {
  const figures = h("div.stack"), list = episodeList(visit, id);
  await Promise.all([
    visit.watch(() => `/runs/${id}`, (run) => {
      fill(figures, heading(run), !run.settled && partial(run), tiles(run.overview), cards(run));
      list.offer(run.tags);
    }),
    list.ready,
  ]);
  visit.remember();
  visit.name([id]);
  return [figures, list.node];
}

const filtered = (id, query) => `${address(`/runs/${id}`, query)}#rows`;

export const returnsOf = ({ id, overview }, options) =>
  overview.histogram
    ? histogram(overview.histogram, { mean: overview.mean_return, link: (low, high) => filtered(id, { sort: "return", low, high }), ...options })
    : h("p.empty", "No episode has been scored.");

export const partial = (run) =>
  h("p.note", { role: "status" }, `These figures cover ${count(run.overview.episodes)} of ${counted(run.episodes, "episode")}. The rest are being added.`);

function heading(run) {
  const { fork } = run.overview.settings;
  return h("div",
    h("div.row", h("h1", run.id), stateOf(run), h("span.grow"),
      h("a", { href: `/tasks/${run.id}` }, "By task"), h("a", { href: address("/search", { run: run.id }) }, "Search it")),
    h("p.dim", `${run.env}, played by ${run.policy} · started ${when(run.created_at)}`,
      fork && [" · a fork of ", h("a", { href: `/runs/${encodeURI(fork.episode_id)}?turn=${fork.turn}` }, `${fork.episode_id} after turn ${fork.turn}`)]));
}

function tiles(report) {
  const { model, episodes, planned, failed, turns, worst_case_return: worst } = report;
  const seconds = report.wall_seconds ? ` in ${brief(Number(report.wall_seconds.toPrecision(3)))} s` : "";
  const metered = Object.values(report.usage).every((used) => used.input_tokens != null);
  return h("div.tiles",
    tile("Mean return", number(report.mean_return), report.ci95 ? `95% interval ${interval(report.ci95)}` : interval(null)),
    tile("Episodes", count(episodes), episodes < planned ? `of ${count(planned)} planned` : report.retried ? `${count(report.retried)} played again` : `${count(episodes - failed)} scored`),
    tile("Failed", count(failed), worst == null ? "never scored as zero" : `mean at worst ${number(worst)}`, failed ? "bad" : ""),
    tile("Turns", brief(turns), `${counted(report.env_steps, "step")}${seconds}`),
    model.calls > 0 && [
      metered ? tile("Tokens", brief(model.prompt_tokens + model.completion_tokens), `${brief(model.prompt_tokens)} in, ${brief(model.completion_tokens)} out`)
        : tile("Tokens", "unknown", "a server gave no usage"),
      tile("Cost", dollars(report.cost), report.cost == null ? "no price, or no usage" : `${dollars(report.cost / episodes)} an episode`),
      tile("Usable replies", percent(report.usable_turns / (turns || 1)), `median latency ${model.latency_p50} s`),
    ]);
}

function cards(run) {
  const report = run.overview, best = report.best_episode;
  const spread = card("Returns", best && ["best: ", h("a", { href: `/runs/${best}`, "data-key": "best" }, best)], returnsOf(run, { across: spanOf(report.histogram) }));
  const rates = achievements(run), rest = [metrics(report), endings(run), usage(report)];
  return [
    failures(run),
    h("div.columns", h("div.stack", spread, rates && rest), h("div.stack", rates ?? rest)),
    report.tables.map(evaluation),
    h("div.card", fold("settings", "Settings", () => settings(run.settings))),
  ];
}

function achievements({ id, overview: report }) {
  const rows = Object.entries(report.achievements).sort((a, b) => b[1] - a[1]).map(([name, rate]) => [
    rate ? h("a", { href: filtered(id, { tag: `achievement:${name}` }) }, name) : h("span.dim", name),
    meter(rate, report.achievements_ci95[name]),
    percent(rate),
    h("span.dim", interval(report.achievements_ci95[name], percent)),
  ]);
  return rows.length ? card("Achievements", null, table(["", "", ">rate", ">95% interval"], rows, "tight")) : null;
}

function metrics(report) {
  const row = (name, value, ends) => [name, number(value), h("span.dim", interval(ends))];
  const rows = [
    ...Object.entries(report.agents).map(([name, each]) => row(`return of ${name}`, each.mean_return, each.ci95)),
    ...Object.entries(report.metrics).map(([name, value]) => row(name, value, report.metrics_ci95[name])),
    ...Object.entries(report.pass_at ?? {}).map(([k, value]) => row(`pass@${k}`, value, report.pass_at_ci95[k])),
    ...Object.entries(report.pass_all ?? {}).slice(1).map(([k, value]) => row(`pass^${k}`, value, report.pass_all_ci95[k])),
    ...(report.pass_at ? [["seeds with no learning signal", count(report.flat_seeds), ""]] : []),
  ];
  return rows.length ? card("Metrics", null, table(["", ">value", ">95% interval"], rows, "tight")) : null;
}

function endings({ id, overview: report }) {
  const ended = Object.entries(report.endings).map(([name, episodes]) =>
    [h("a", { href: filtered(id, { tag: `ending:${name}` }) }, name), meter(episodes / report.episodes), count(episodes)]);
  const wasted = Object.entries(report.unusable).map(([cause, turns]) => [cause, meter(turns / report.turns, null, "bad"), count(turns)]);
  return [
    ended.length > 0 && card("Endings", null, table(["", "", ">episodes"], ended, "tight")),
    wasted.length > 0 && card("Unusable turns", null, table(["", "", ">turns"], wasted, "tight")),
  ];
}

/** Each role's calls and tokens, where there is more to say than the tile does. */
function usage({ usage: roles = {}, cut_off: cut = {} }) {
  const known = (tokens) => (tokens == null ? "unknown" : count(tokens));
  const rows = Object.entries(roles).map(([role, used]) =>
    [role, count(used.calls), known(used.input_tokens), known(used.output_tokens), dollars(used.cost), cut[role] ? h("span.bad", count(cut[role])) : "0"]);
  const anyCut = Object.keys(cut).length > 0;
  return (rows.length > 1 || anyCut) && card("Model calls", anyCut ? "raise max_tokens where replies are cut off" : null,
    table(["role", ">calls", ">tokens in", ">tokens out", ">cost", ">cut off"], rows, "tight"));
}

/** A table of the environment's own evaluation. */
function evaluation({ title, columns, rows, rates }) {
  function cell(value, at) {
    const as = rates.includes(columns[at]) ? percent : number;
    if (typeof value === "boolean") return pill(value ? "yes" : "no", value ? "good" : "dim");
    if (typeof value === "number") return Number.isInteger(value) && as === number ? count(value) : as(value);
    if (value == null || typeof value === "string") return value;
    if ("ci95" in value) return [as(value.value), value.ci95 && h("span.dim", ` (${interval(value.ci95, as)})`)];
    return h("div.pills", Object.entries(value).map(([name, share]) => pill(`${name} ${percent(share)}`)));
  }
  const isFigure = (at) => rows.every((row) => typeof row[at] === "number" || row[at]?.ci95 !== undefined);
  return card(title, null, table(columns.map((name, at) => (isFigure(at) ? `>${name}` : name)), rows.map((row) => row.map(cell)), "tight"));
}

function failures({ id, overview: report }) {
  const rows = Object.entries(report.failures).map(([cause, group]) => [
    h("a.bad", { href: filtered(id, { tag: `failure:${cause}` }) }, cause),
    count(group.count),
    h("a.name", { href: `/runs/${group.episode_id}` }, group.episode_id),
    h("span.name", group.message.slice(0, 400)),
  ]);
  return rows.length > 0 && card("Failures", "left out of every mean", table(["cause", ">episodes", "the first", "its message"], rows));
}

const settings = (given) => h("dl", Object.entries(given).map(([name, value]) => [h("dt", name), h("dd", h("code", value))]));
