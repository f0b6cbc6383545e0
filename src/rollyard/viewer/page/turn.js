// One turn in full: what was sent, what was said, what was called, and what came of it.

import { card, fold, h, pill, table } from "./dom.js";
import { count, counted, json, number, signed, toneOf } from "./format.js";

const said = (who, kind, ...parts) => h(`div.said.${kind}`, h("b", who), parts);
const text = (value) => value != null && value !== "" && h("pre", json(value));

export function turnDetail(turn) {
  const asked = turn.exchanges ?? [], own = (each) => each.maker === "player";
  const starts = Object.entries(turn.starts ?? {});
  return [
    starts.map(([agent, start]) => [briefing(start.briefing, agent), card("Opening", agent, observation(start.opening, null, "environment"))]),
    !starts.length && turn.briefing && briefing(turn.briefing),
    !starts.length && turn.opening && card("Opening", null, observation(turn.opening, turn.data[0], "environment")),
    asked.filter(own).map(exchange),
    turn.decision && outcome(turn),
    [...(turn.diffs ?? []), turn.last_diff].filter(Boolean).map(changedFiles),
    turn.seen != null && !asked.some(own) && h("div.card", fold("seen", "What the policy had seen", () => text(turn.seen))),
    [...asked.filter((each) => !own(each)), ...(turn.last_exchanges ?? [])].map(exchange),
    turn.verdicts.length > 0 && card("Verdicts", null,
      table(["criterion", ">score", "reason"], turn.verdicts.map((each) => [each.criterion, number(each.score), each.reason]))),
    turn.reference != null && card("Reference", "hidden from the agent", text(turn.reference)),
    turn.program_log && card("The program's standard error", null, text(turn.program_log)),
  ];
}

function changedFiles(diff) {
  const line = (each) => h({ "+": "span.good", "-": "span.bad" }[each[0]] ?? "span", `${each}\n`);
  return card("Changed files", null, h("pre", diff.split("\n").map(line)));
}

function briefing({ instructions, tools }, agent = null) {
  const tool = (each) => said(each.name, "", text(each.description), text(each.parameters));
  return card("Instructions", agent, text(instructions), tools.length > 0 && fold(`tools ${agent}`, counted(tools.length, "tool"), () => tools.map(tool)));
}

function exchange({ agent, messages, reply, stop_reason: stop, tokens, latency, attempts, error, request, response }) {
  const fresh = messages.findLastIndex((each) => each.role === "assistant") + 1 || Number(messages.length > 1);
  const size = (kind) => tokens[kind] > 0 && counted(tokens[kind], "token");
  const who = agent === "policy" ? "" : `${agent}: `;
  const facts = [size("output"), `${number(latency)} s`, stop, attempts > 1 && `${count(attempts)} attempts`];
  return [
    card(`${who}Prompt`, size("input"),
      fresh > 0 && fold(`${agent} earlier`, counted(fresh, "earlier message"), () => messages.slice(0, fresh).map(message)),
      messages.slice(fresh).map(message),
      fold(`${agent} request`, "The request as JSON", () => text(request))),
    card(`${who}Reply`, facts.filter(Boolean).join(" · "),
      error ? h("p.bad", error) : reply && message(reply),
      fold(`${agent} response`, "The response as JSON", () => text(response))),
  ];
}

function message({ role, reasoning, parts, calls }) {
  return said(role, role === "assistant" ? "assistant" : "", reasoning ? h("div.dim", text(reasoning)) : null, parts.map(part), calls.map(text));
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

function result(title, sent, step, data) {
  if (!step) return card(title, "it gave no result", sent);
  const marks = [
    step.achievements.map((name) => pill(name, "a")),
    Object.entries({ ...step.parts, ...step.rewards }).map(([name, value]) => pill(`${name} ${signed(value)}`, toneOf(value))),
  ].flat();
  const facts = [step.env_steps !== 1 && counted(step.env_steps, "step"), step.done && "done", step.truncated && "truncated"];
  return card(title, [h(`b.${toneOf(step.reward)}`, `reward ${signed(step.reward)}`), facts.filter(Boolean).map((fact) => ` · ${fact}`)],
    marks.length > 0 && h("div.pills", marks),
    sent,
    observation(step.observation, data, step.refused ? `refused: ${step.refused}` : "environment", step.refused ? "refused" : ""),
    Object.entries(step.told ?? {}).map(([agent, seen]) => said(`to ${agent}`, "", text(seen.text))));
}

const observation = (seen, data, who, kind = "") => [said(who, kind, text(seen.text)), data && fold("data", "Its data", () => text(data))];
