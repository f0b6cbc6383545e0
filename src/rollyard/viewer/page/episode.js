// One episode: its frames on a scrubber, beside the turn that the scrubber is at.

import { timeline } from "./charts.js";
import { fill, fold, h, pill } from "./dom.js";
import { endingOf } from "./episodes.js";
import { address, count, counted, number, signed, toneOf } from "./format.js";
import { turnDetail } from "./turn.js";
import { Refusal } from "./visit.js";

const ROW_PIXELS = 28, ROWS_DRAWN = 40, PLAY_MILLISECONDS = 100;

export async function episodePage(visit, id) {
  const agent = visit.query.agent || null, episode = await visit.get(address("/episode", { id, agent }));
  const turns = [{ gist: "opening", reward: 0, achievements: [] }, ...episode.outline], last = turns.length - 1;
  let sum = 0;
  const totals = turns.map((each) => (sum += each.reward));
  let at = 0, playing = false, naming;

  const detail = h("div.stack"), place = h("span.grow", { role: "status" }), curve = timeline(totals);
  const slider = h("input", { type: "range", min: 0, max: last, "aria-label": "Turn", oninput: () => move(slider.valueAsNumber) });
  const play = h("button", { onclick: toggle }, "Play");
  const list = turnList(turns, move), screen = screenOf(visit, episode, () => at);
  const showDetail = latest(() => at, async (turn) => {
    const shown = await visit.get(address("/turn", { id, number: turn, agent })).then(turnDetail, (error) => h("p.card.bad", error.message));
    fill(detail, shown, turn === last && closing(episode)).dataset.turn = turn;
  });

  function move(turn) {
    slider.value = at = Math.max(0, Math.min(turn, last));
    fill(place, h("b", `Turn ${count(at)}`), h("span.dim", ` of ${count(last)} · ${number(totals[at])} so far`));
    curve.moveTo(at);
    list.moveTo(at);
    // Browsers limit how often the address may change.
    clearTimeout(naming);
    naming = setTimeout(() => visit.over || history.replaceState(null, "", address(location.pathname, { agent, turn: at || null })), 150);
    return Promise.all([showDetail(), screen.show()]);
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
    ArrowLeft: by(-1), ArrowRight: by(1), k: by(-1), j: by(1), Home: () => move(0), End: () => move(last), p: toggle,
    r: () => move(Math.max(turns.findIndex(eventful), at)),
  };
  visit.name([episode.run_id, `/runs/${episode.run_id}`], [episode.episode_id.slice(episode.run_id.length + 1)]);
  move(Number.parseInt(visit.query.turn) || 0);
  await showDetail();
  return [
    heading(episode),
    views(episode, agent),
    episode.failure && failure(episode.failure),
    h("div.episode", h("div.card.deck", screen.node, h("div.row", place, play), curve.node, slider, list.node), detail),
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
  const node = h("div", { hidden: episode.frames === "none" }, image, note);
  const draw = latest(turnNow, async (turn) => {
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
      fill(note, `No frame: ${error instanceof Refusal ? error.message : "the viewer is not answering."}`);
    }
  });
  const show = () => episode.frames === "drawn" && draw();

  async function agree() {
    await visit.fetch(`/runs/${episode.run_id}/trust`, { method: "POST" });
    episode.frames = "drawn";
    fill(note, "Drawing…");
    show();
  }

  fill(note, episode.frames === "ask"
    ? [h("button", { onclick: agree }, "Draw frames"), " This runs ", h("code", episode.env_address), " and plays the calls again."]
    : "Drawing…");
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

const failure = ({ cause, message, traceback }) =>
  h("section.card", h("h2.bad", `Failed: ${cause}`), h("pre", message), traceback ? fold("traceback", "Traceback", () => h("pre", traceback)) : null);

function closing(episode) {
  const figures = { "paid at the end": episode.end_reward, return: episode.return, ...episode.metrics };
  return !episode.failure && h("section.card", h("h2", "The end"),
    h("dl", Object.entries(figures).map(([name, value]) => [h("dt", name), h("dd", number(value))])));
}
