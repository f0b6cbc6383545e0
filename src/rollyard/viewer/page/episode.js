// One episode: its frames on a scrubber, beside the turn that the scrubber is at.

import { timeline } from "./charts.js";
import { card, fill, fold, h, pill } from "./dom.js";
import { endingOf } from "./episodes.js";
import { address, count, counted, dollars, number, signed, toneOf } from "./format.js";
import { transcriptOf } from "./transcript.js";
import { turnDetail, verdictList } from "./turn.js";
import { back } from "./visit.js";

const ROW_PIXELS = 28, ROWS_DRAWN = 40, PLAY_MILLISECONDS = 100, VERDICTS_SHOWN = 6;

export async function episodePage(visit, id) {
  const agent = visit.query.agent || null, episode = await visit.get(address("/episode", { id, agent }));
  const turns = [{ gist: "opening", reward: 0, achievements: [] }, ...episode.outline], last = turns.length - 1;
  let sum = 0;
  const totals = turns.map((each) => (sum += each.reward));
  let at = 0, playing = false, naming;
  // A link to a turn shows it in full. Otherwise, what a model said is best read as a whole.
  let reads = visit.query.view ? visit.query.view === "transcript" : episode.has_calls && !visit.query.turn;

  const detail = h("div.stack"), place = h("span.grow", { role: "status" }), curve = timeline(totals);
  const slider = h("input", { type: "range", min: 0, max: last, "aria-label": "Turn", oninput: () => move(slider.valueAsNumber) });
  const play = h("button", { onclick: toggle }, "Play");
  const list = turnList(turns, (turn) => move(turn)), screen = screenOf(visit, episode, () => at);
  const showDetail = latest(() => at, async (turn) => {
    detail.ariaBusy = "true";
    const shown = await visit.get(address("/turn", { id, number: turn, agent })).then(turnDetail, (error) => h("p.card.bad", error.message));
    fill(detail, shown, turn === last && closing(episode)).dataset.turn = turn;
    detail.ariaBusy = "false";
  });
  const transcript = transcriptOf(visit, { id, agent }, last, mark, closing(episode));
  const tabs = h("div.tabs", { role: "group", "aria-label": "View" }), body = h("div.episode");
  const deck = h("div.card.deck", tabs, screen.node, h("div.row", place, play), curve.node, slider, list.node);

  function drawView() {
    const tab = (name, value) => h("button", { "aria-pressed": String(reads === value), "data-key": name, onclick: () => switchView(value) }, name);
    fill(tabs, tab("Transcript", true), tab("One turn", false));
    if (body.lastChild) body.lastChild.replaceWith(reads ? transcript.node : detail);
    else body.append(deck, reads ? transcript.node : detail);
  }

  function switchView(value) {
    reads = value;
    drawView();
    move(at);
  }

  const move = (turn, scrolls = true) => Promise.all([mark(turn), reads ? transcript.moveTo(at, scrolls) : showDetail()]);

  /** Put the scrubber, the frame and the address at a turn. */
  function mark(turn) {
    slider.value = at = Math.max(0, Math.min(turn, last));
    fill(place, h("b", `Turn ${count(at)}`), h("span.dim", ` of ${count(last)} · ${number(totals[at])} so far`));
    curve.moveTo(at);
    list.moveTo(at);
    // Browsers limit how often the address may change.
    clearTimeout(naming);
    naming = setTimeout(() => visit.over || history.replaceState(null, "", address(location.pathname, { agent, view: reads ? "transcript" : episode.has_calls && !at && "turn", turn: at || null })), 150);
    return screen.show();
  }

  async function toggle() {
    const mine = (playing = !playing && {});
    play.textContent = playing ? "Pause" : "Play";
    for (let turn = at === last ? 0 : at + 1; mine && playing === mine && !visit.over; turn = at + 1) {
      await Promise.all([move(turn), new Promise((done) => setTimeout(done, PLAY_MILLISECONDS))]);
      if (at === last && playing === mine) toggle();
    }
  }

  const by = (step) => (event) => move(at + step * (event.shiftKey ? 10 : 1));
  const eventful = (turn, index) => index > at && (turn.reward || turn.achievements.length);
  visit.keys = {
    ArrowLeft: by(-1), ArrowRight: by(1), k: by(-1), j: by(1), Home: () => move(0), End: () => move(last), p: toggle, v: () => switchView(!reads),
    r: () => move(Math.max(turns.findIndex(eventful), at)),
  };
  visit.name([episode.run_id, back(`/runs/${episode.run_id}`)], [episode.episode_id.slice(episode.run_id.length + 1)]);
  drawView();
  mark(Number.parseInt(visit.query.turn ?? (episode.failure ? last : 0)) || 0);
  await (reads ? transcript.moveTo(at, false) : showDetail());
  visit.shown = () => reads && transcript.moveTo(at, at > 0);
  return [
    heading(episode),
    views(episode, agent),
    episode.failure && failure(episode.failure),
    verdicts(episode),
    body,
  ];
}

/** One load at a time, and then only of the newest wish, so that dragging never builds a queue. */
function latest(wanted, load) {
  let shown, busy;
  async function catchUp() {
    while (shown !== wanted()) await load((shown = wanted()));
  }
  return () => (busy ??= catchUp().finally(() => (busy = null)));
}

function screenOf(visit, episode, turnNow) {
  const image = h("img", { alt: "The world after this turn", hidden: true, onload: () => image.classList.toggle("small", image.naturalWidth < 300) }), note = h("p.dim");
  const waiting = h("p.waiting", { role: "status" }), node = h("div.screen", { hidden: episode.frames === "none" }, image, waiting, note);
  const draw = latest(turnNow, async (turn) => {
    node.ariaBusy = "true";
    fill(waiting, `Drawing turn ${count(turn)}…`);
    try {
      const reply = await visit.fetch(address("/frame", { id: episode.episode_id, number: turn }));
      if (reply.status === 200) {
        const stale = image.src;
        image.src = URL.createObjectURL(await reply.blob());
        URL.revokeObjectURL(stale);
        image.dataset.turn = turn;
      }
      image.hidden = reply.status !== 200;
      fill(note, image.hidden && "This turn has no frame.");
    } catch (error) {
      image.hidden = true;
      fill(note, `No frame: ${error.message}`);
    }
    node.ariaBusy = "false";
  });
  const show = () => episode.frames === "drawn" && draw();

  async function agree() {
    await visit.fetch(`/runs/${episode.run_id}/trust`, { method: "POST" });
    episode.frames = "drawn";
    fill(note);
    show();
  }

  fill(note, episode.frames === "ask" && [h("button", { onclick: agree }, "Draw frames"), " This runs ", h("code.name", episode.env_address), " and plays the calls again."]);
  return { node, show };
}

/** Only the rows in sight are in the page, as an episode may have many thousands. */
function turnList(turns, move) {
  const rows = h("div", { style: { height: `${turns.length * ROW_PIXELS}px` } });
  const node = h("nav.turns", { "aria-label": "Turns", onscroll: draw }, rows);
  let at = 0;

  function row(turn, index) {
    const onclick = (event) => event.ctrlKey || event.metaKey || (event.preventDefault(), move(index));
    return h("a", { href: `?turn=${index}`, tabindex: -1, "aria-current": index === at && "step", style: { top: `${index * ROW_PIXELS}px` }, onclick },
      h("span.dim", index),
      turn.agent && h("b", turn.agent),
      h(turn.refused ? "code.bad" : "code", turn.gist),
      turn.achievements.slice(-1).map((name) => pill(name, "a")),
      turn.reward !== 0 && h(`span.${toneOf(turn.reward)}`, signed(turn.reward)));
  }

  function draw() {
    const first = Math.max(Math.floor(node.scrollTop / ROW_PIXELS) - 5, 0);
    fill(rows, turns.slice(first, first + ROWS_DRAWN).map((turn, offset) => row(turn, first + offset)));
  }

  function moveTo(turn) {
    const top = (at = turn) * ROW_PIXELS;
    node.scrollTop = Math.max(Math.min(node.scrollTop, top - ROW_PIXELS), top + 2 * ROW_PIXELS - node.clientHeight);
    draw();
  }

  new ResizeObserver(() => moveTo(at)).observe(node);
  return { node, moveTo };
}

function heading(episode) {
  const [tokensIn, tokensOut] = episode.tokens;
  const facts = [
    `${episode.env}, played by ${episode.policy}`,
    episode.task_id && `task ${episode.task_id}`,
    `${counted(episode.turns, "turn")}, ${counted(episode.env_steps, "step")}`,
    tokensIn && `${count(tokensIn)} tokens in, ${count(tokensOut)} out`,
    episode.cost > 0 && dollars(episode.cost),
  ];
  return h("div",
    h("div.row", h("h1", episode.episode_id), endingOf(episode), h("span.grow"), !episode.failure && h("span", h("span.dim", "return "), h("b", number(episode.return)))),
    h("p.dim", facts.filter(Boolean).join(" · ")));
}

/** With several agents: a link to each one's own view, with its return. */
function views({ returns }, chosen) {
  const link = (agent, ...label) =>
    h("a", { href: address(location.pathname, { agent }), "aria-current": agent === chosen && "page" }, agent === chosen ? h("b", label) : label);
  return Object.keys(returns).length > 0 && h("nav.row", { "aria-label": "Views" }, h("span.dim", "As seen by"), link(null, "everyone"),
    Object.entries(returns).map(([agent, value]) => link(agent, `${agent} (${number(value)})`)));
}

/** Those on the whole episode come first. */
function verdicts({ verdicts: all }) {
  const sorted = [...all].sort((a, b) => (a.turn ?? 0) - (b.turn ?? 0)), shown = Math.max(all.filter((each) => !each.turn).length, VERDICTS_SHOWN);
  return all.length > 0 && card("Verdicts", null, verdictList(sorted.slice(0, shown)),
    all.length > shown && fold("verdicts", `${count(all.length - shown)} more, on its turns`, () => verdictList(sorted.slice(shown))));
}

const failure = ({ cause, message, traceback }) =>
  h("section.card", h("h2.bad", `Failed: ${cause}`), h("pre", message), traceback ? fold("traceback", "Traceback", () => h("pre", traceback)) : null);

function closing(episode) {
  const figures = { "paid at the end": episode.end_reward, return: episode.return, ...episode.metrics };
  return episode.failure ? h("section.card", h("h2.bad", `It failed here: ${episode.failure.cause}`), h("pre", episode.failure.message)) : h("section.card", h("h2", "The end"),
    h("dl", Object.entries(figures).map(([name, value]) => [h("dt", name), h("dd", number(value))])));
}
