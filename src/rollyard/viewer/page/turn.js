// One turn in full: what was sent, what was said, what was called, and what came of it.

import { card, fold, h, pill } from "./dom.js";
import { count, counted, dollars, json, number, signed, toneOf } from "./format.js";

const LONG_PROMPT = 400;

export const said = (who, kind, ...parts) => h(`div.said.${kind}`, h("b", who), parts);
export const text = (value) => value != null && value !== "" && h("pre", json(value));

export function turnDetail(turn) {
  const asked = [...(turn.exchanges ?? []), ...(turn.last_exchanges ?? [])];
  const own = (turn.exchanges ?? []).filter((each) => each.maker === "player"), judged = asked.filter((each) => each.maker === "judge");
  return [
    turn.verdicts.length > 0 && card("This turn's verdicts", null, verdictList(turn.verdicts)),
    turn.briefing && card("Opening", null, openings(turn), turn.data[0] && fold("data", "Its data", () => text(turn.data[0]))),
    own.map(exchange),
    turn.decision && outcome(turn),
    [...(turn.diffs ?? []), turn.last_diff].filter(Boolean).map((diff) => h("div.card", changedFiles(diff))),
    turn.seen != null && !own.length && h("div.card", fold("seen", "What the policy had seen", () => text(turn.seen))),
    asked.filter((each) => !own.includes(each) && !judged.includes(each)).map(exchange),
    turn.reference != null && card("Reference", "hidden from the agent", text(turn.reference)),
    turn.program_log ? card("The program's standard error", null, text(turn.program_log)) : null,
    judged.length > 0 && h("div.card", fold("judge", `The judge's ${counted(judged.length, "call")}`, () => judged.map(exchange))),
  ];
}

/** Each of a turn's model calls, in full. */
export const prompts = (turn) => [...turn.exchanges, ...(turn.last_exchanges ?? [])].map(exchange);

export const verdictList = (verdicts) => verdicts.map(({ criterion, score, reason, turn }) =>
  said([criterion, turn && ` · turn ${count(turn)}`, " · ", h(`span.${score >= 0.5 ? "good" : "bad"}`, number(score))], "verdict", reason && h("p", reason)));

/** What each agent was told before the first turn. With `folds`, long instructions are folded. */
export function openings({ briefing, opening, starts }, folds = false) {
  const tool = (each) => said(each.name, "", text(each.description), text(each.parameters));
  const start = ([agent, { briefing: { instructions, tools }, opening: seen }]) => [
    folds && instructions.length > LONG_PROMPT
      ? fold(`instructions ${agent}`, agent ? `The instructions of ${agent}` : "The instructions", () => text(instructions))
      : said(agent ? `instructions of ${agent}` : "instructions", "", text(instructions)),
    tools.length > 0 && fold(`tools ${agent}`, counted(tools.length, "tool"), () => tools.map(tool)),
    seen && said(agent ? `to ${agent}` : "environment", "", text(seen.text)),
  ];
  return Object.keys(starts).length ? Object.entries(starts).map(start) : briefing && start(["", { briefing, opening }]);
}

export function changedFiles(diff) {
  const line = (each) => h({ "+": "span.good", "-": "span.bad" }[each[0]] ?? "span", `${each}\n`);
  return said("changed files", "", h("pre", diff.split("\n").map(line)));
}

function exchange({ agent, messages, reply, stop_reason: stop, tokens, latency, attempts, error, cost, request, response }) {
  const fresh = messages.findLastIndex((each) => each.role === "assistant") + 1 || Number(messages.length > 1);
  const size = (kind) => tokens[kind] > 0 && counted(tokens[kind], "token");
  const who = agent === "policy" ? "" : `${agent}: `;
  const facts = [size("output"), cost > 0 && dollars(cost), `${number(latency)} s`, stop, attempts > 1 && `${count(attempts)} attempts`];
  return [
    card(`${who}Prompt`, size("input"),
      fresh > 0 && fold(`${agent} earlier`, counted(fresh, "earlier message"), () => messages.slice(0, fresh).map((each) => message(each))),
      messages.slice(fresh).map((each) => message(each)),
      fold(`${agent} request`, "The request as JSON", () => text(request))),
    card(`${who}Reply`, facts.filter(Boolean).join(" · "),
      error ? h("p.bad", error) : reply && message(reply),
      fold(`${agent} response`, "The response as JSON", () => text(response))),
  ];
}

export function message({ role, reasoning, refusal, parts, calls }, kind = role === "assistant" ? "assistant" : "") {
  return said(role, kind, reasoning ? h("div.reasoning", h("b", "reasoning"), text(reasoning)) : null, refusal ? h("div.bad", text(refusal)) : null, parts.map(part), calls.map(text));
}

const part = ({ image, text: words }) =>
  image?.startsWith("data:image/") ? h("img", { src: image, alt: "A picture sent to the model" }) : text(image ?? words);

function outcome({ decision, steps, data, arguments: given }) {
  if (!decision.calls.length) {
    return decision.reply == null
      ? steps.length ? result("No usable call", h("p.dim", decision.unusable), steps[0], data[0]) : card("No usable call", decision.unusable)
      : result("Answer", said("reply", "assistant", text(decision.reply)), steps[0], data[0]);
  }
  return decision.calls.map((call, at) =>
    result(["Call ", h("code", call.tool)], Object.entries(given[at]).map(([name, value]) => said(name, "assistant", text(value))), steps[at], data[at]));
}

export function stepMarks(step) {
  const marks = [
    step.achievements.map((name) => pill(name, "a")),
    Object.entries({ ...step.parts, ...step.rewards }).map(([name, value]) => pill(`${name} ${signed(value)}`, toneOf(value))),
  ].flat();
  return marks.length > 0 && h("div.pills", marks);
}

function result(title, sent, step, data) {
  if (!step) return card(title, "it gave no result", sent);
  const facts = [step.env_steps !== 1 && counted(step.env_steps, "step"), step.done && "done", step.truncated && "truncated"];
  return card(title, [h(`b.${toneOf(step.reward)}`, `reward ${signed(step.reward)}`), facts.filter(Boolean).map((fact) => ` · ${fact}`)],
    stepMarks(step),
    sent,
    observation(step.observation, data, step.refused ? `refused: ${step.refused}` : "environment", step.refused ? "refused" : ""),
    Object.entries(step.told ?? {}).map(([agent, seen]) => said(`to ${agent}`, "", text(seen.text))));
}

const observation = (seen, data, who, kind = "") => [said(who, kind, text(seen.text)), data && fold("data", "Its data", () => text(data))];
