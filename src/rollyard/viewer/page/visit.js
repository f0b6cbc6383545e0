// One stay on one address: its requests, its polling and its keys all end when the user moves on.

import { fill, h } from "./dom.js";

const POLL_MILLISECONDS = 1000;

/** An answer from the server that says what is wrong. */
export class Refusal extends Error {}

export class Visit {
  #stop = new AbortController();
  query = Object.fromEntries(new URLSearchParams(location.search));
  keys = {};

  get over() {
    return this.#stop.signal.aborted;
  }

  end() {
    this.#stop.abort();
  }

  async fetch(path, options = {}) {
    const reply = await fetch(`/api${path}`, { ...options, signal: this.#stop.signal });
    if (reply.ok) return reply;
    const said = await reply.json().catch(() => ({}));
    throw new Refusal(said.error ?? `the viewer answered ${reply.status}. Its terminal says why.`);
  }

  async get(path) {
    return (await this.fetch(path)).json();
  }

  /** Draw now, and again whenever the answer changes. `path` is a function, as filters change it. */
  async watch(path, draw) {
    let last;
    const look = async () => {
      const asked = path();
      const text = await (await this.fetch(asked)).text();
      // A link that is replaced while the button is down on it would lose the click.
      const pressed = last && document.querySelector("main :active");
      if (text !== last && asked === path() && !pressed) draw(JSON.parse((last = text)));
    };
    const poll = async () => {
      if (!document.hidden) {
        const failed = await look().then(() => false, () => !this.over);
        document.querySelector("#offline").hidden = !failed;
      }
      if (!this.over) setTimeout(poll, POLL_MILLISECONDS);
    };
    await look();
    setTimeout(poll, POLL_MILLISECONDS);
    return look;
  }

  /** Name the page. Each place on the trail is [text, address], and the last has no address. */
  name(...trail) {
    document.title = [...trail.map(([text]) => text).reverse(), "rollyard"].join(" · ");
    this.up = trail.at(-2)?.[1] ?? "/";
    fill(document.querySelector("#trail"), trail.map(([text, href]) => (href ? h("a", { href }, text) : h("span", text))));
  }
}

/** Go to another address of the viewer. */
export function go(href) {
  history.pushState(null, "", href);
  dispatchEvent(new Event("moved"));
}
