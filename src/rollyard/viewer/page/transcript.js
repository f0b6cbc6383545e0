// A whole episode in one scroll. Turns are fetched as they come near, as there may be thousands.

import { fill, fold, h } from "./dom.js";
import { address, counted, dollars, signed, toneOf } from "./format.js";
import { changedFiles, message, openings, prompts, said, stepMarks, text, verdictList } from "./turn.js";

const PART = 25, READING_LINE = 96;

/** `onRead` is told the turn that the user has scrolled to, and `closing` goes after the last. */
export function transcriptOf(visit, place, last, onRead, closing) {
  const loaded = new Map(), sections = [];
  const parts = Array.from({ length: Math.floor(last / PART) + 1 }, (_, at) =>
    h("div.part.waiting", { style: { height: `${Math.min(PART, last + 1 - at * PART) * 180}px` } }, h("p.dim", "Loading…")));
  const node = h("div.transcript", parts, closing);
  let current, pinned, wanted;

  function load(at) {
    if (!loaded.has(at)) {
      const asked = visit.get(address("/transcript", { ...place, first: at * PART, count: PART }));
      loaded.set(at, asked.then((turns) => {
        fill(parts[at], turns.map((turn) => (sections[turn.number] = section(visit, place, turn))));
        parts[at].classList.remove("waiting");
        parts[at].style.height = "";
      }, (error) => {
        loaded.delete(at);
        if (!visit.over) fill(parts[at], h("p.card.bad", error.message));
      }));
    }
    return loaded.get(at);
  }

  function mark(turn) {
    sections[current]?.removeAttribute("aria-current");
    sections[(current = turn)]?.setAttribute("aria-current", "step");
  }

  async function moveTo(turn, scrolls = true) {
    const at = Math.floor((wanted = turn) / PART);
    await Promise.all([at - 1, at, at + 1].filter((each) => parts[each]).map(load));
    if (wanted !== turn || !sections[turn]) return;
    mark(turn);
    if (scrolls && node.isConnected) sections[turn].scrollIntoView();
    pinned = sections[turn].getBoundingClientRect().top;
  }

  function read() {
    if (!node.isConnected || wanted !== current || Math.abs(sections[current]?.getBoundingClientRect().top - pinned) < 4) return;
    const isBelow = (each) => each.getBoundingClientRect().bottom > READING_LINE;
    const found = [...(parts.find(isBelow)?.querySelectorAll("[data-turn]") ?? [])].find(isBelow);
    pinned = NaN;
    if (found && found !== sections[current]) {
      mark((wanted = Number(found.dataset.turn)));
      onRead(current);
    }
  }

  const near = new IntersectionObserver((seen) => seen.forEach((each) => each.isIntersecting && load(parts.indexOf(each.target))?.then(read)), { rootMargin: "1500px" });
  parts.forEach((each) => near.observe(each));
  addEventListener("scroll", read, { passive: true, signal: visit.signal });
  return { node, moveTo };
}

function section(visit, place, turn) {
  const own = turn.calls.filter((each) => each.maker === "player"), all = [...turn.calls, ...(turn.last_calls ?? [])];
  const reward = (turn.steps ?? []).reduce((sum, step) => sum + step.reward, 0);
  const cost = all.some((each) => each.cost == null) ? null : all.reduce((sum, each) => sum + each.cost, 0);
  const written = all.reduce((sum, each) => sum + each.tokens.output, 0), others = turn.calls.filter((each) => !own.includes(each)).map((each) => spoken(each));
  const facts = [written > 0 && counted(written, "token"), cost > 0 && dollars(cost)].filter(Boolean);

  function inFull() {
    const holder = h("div.stack", h("p.dim", "Loading…"));
    visit.get(address("/turn", { ...place, number: turn.number })).then((full) => fill(holder, prompts(full)), (error) => fill(holder, h("p.bad", error.message)));
    return holder;
  }

  return h("section.card", { "data-turn": turn.number },
    h("h2.row", turn.number ? `Turn ${turn.number.toLocaleString("en")}` : "Opening", turn.agent && h("span.a", turn.agent), h("small.grow", facts.join(" · ")),
      reward !== 0 && h(`span.${toneOf(reward)}`, `reward ${signed(reward)}`)),
    own.map((each) => spoken(each, turn.decision)),
    turn.decision ? played(turn, others) : [openings(turn, true), others],
    (turn.last_calls ?? []).map((each) => spoken(each)),
    [...(turn.diffs ?? []), turn.last_diff].filter(Boolean).map(changedFiles),
    verdictList(turn.verdicts),
    turn.program_log ? fold("program log", "The program's standard error", () => text(turn.program_log)) : null,
    all.length > 0 && fold(`prompts ${place.id} ${turn.number}`, "Prompts and JSON", inFull));
}

/** One model call. A policy's calls and answer are shown as they were played, and so not here. */
function spoken({ agent, maker, branch, sent, reply, error, stop_reason: stop }, decision) {
  const words = reply?.parts.map((each) => each.text ?? "").join("").trim();
  const shown = reply && (branch ? reply : { ...reply, calls: decision?.unusable ? reply.calls : [], parts: words === decision?.reply ? [] : reply.parts });
  const isEmpty = !shown || !(shown.reasoning || shown.refusal || shown.calls.length || (shown.parts.length && words));
  const parts = [
    sent.length > 0 && fold(`sent ${agent} ${branch}`, `Sent ${counted(sent.length, "message")}`, () => sent.map((each) => message(each))),
    !isEmpty && message({ ...shown, role: agent === "policy" ? "assistant" : agent }, maker === "player" ? "assistant" : "other"),
    error && said("the call failed", "refused", text(error)),
    ["length", "refusal", "overflow"].includes(stop) && h("p.bad", { length: "Cut off at its limit of tokens.", refusal: "The model refused.", overflow: "Its context overflowed." }[stop]),
  ];
  return branch ? h("div.branch", { style: { marginLeft: `${((branch - 1) % 4) * 16}px` } }, h("small.dim", `${agent} · branch ${branch}`), parts) : parts;
}

function played({ decision, steps, arguments: given }, others) {
  const outcome = (step) => step && [
    said(step.refused ? `refused: ${step.refused}` : "environment", step.refused ? "refused" : "", text(step.observation.text)),
    Object.entries(step.told ?? {}).map(([agent, seen]) => said(`to ${agent}`, "", text(seen.text))),
    stepMarks(step),
  ];
  const argumentsOf = (at) => Object.entries(given[at]).map(([name, value]) => h("pre", h("span.dim", `${name}: `), value));
  const moves = decision.calls.length ? decision.calls.map((call, at) => said(["calls ", h("code", call.tool)], "assistant", argumentsOf(at)))
    : [decision.reply == null ? said("no usable call", "refused", text(decision.unusable)) : said("answers", "assistant", text(decision.reply))];
  return moves.map((move, at) => [move, at === 0 && others, outcome(steps[at])]);
}
