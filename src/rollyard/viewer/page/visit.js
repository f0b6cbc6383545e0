// One stay on one address: its requests, its polling and its keys all end when the user moves on.

import { fill, h } from "./dom.js";

const POLL_MILLISECONDS = 1000;

/** An answer from the server that says what is wrong. */
export class Refusal extends Error {}

const STOPPED = "the viewer has stopped, or cannot be reached. Start it again with `rollyard view`.";

export class Visit {
  #stop = new AbortController();
  query = Object.fromEntries(new URLSearchParams(location.search));
  keys = {};

  get over() {
    return this.#stop.signal.aborted;
  }

  get signal() {
    return this.#stop.signal;
  }

  end() {
    this.#stop.abort();
  }

  async fetch(path, options = {}) {
    const reply = await fetch(`/api${path}`, { ...options, signal: this.#stop.signal }).catch((error) => {
      throw this.over ? error : new Refusal(STOPPED);
    });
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
        const trouble = await look().then(() => "", (error) => (error instanceof Refusal ? error.message : STOPPED));
        if (!this.over) sayTrouble(trouble);
      }
      if (!this.over) setTimeout(poll, POLL_MILLISECONDS);
    };
    await look();
    setTimeout(poll, POLL_MILLISECONDS);
    return look;
  }

  /** Have `back` lead to this page as it is now, with its filters. */
  remember() {
    sessionStorage[`at ${location.pathname}`] = location.search;
  }

  /** Name the page. Each place on the trail is [text, address], and the last has no address. */
  name(...trail) {
    document.title = [...trail.map(([text]) => text).reverse(), "rollyard"].join(" · ");
    this.up = trail.at(-2)?.[1] ?? back("/");
    document.querySelector(".brand").setAttribute("href", back("/"));
    fill(document.querySelector("#trail"), trail.map(([text, href]) => (href ? h("a", { href }, text) : h("span", text))));
  }
}

/** Go to another address of the viewer. */
export function go(href) {
  history.pushState(null, "", href);
  dispatchEvent(new Event("moved"));
}

/** The address of a list, as the user last left it. */
export const back = (path) => path + (sessionStorage[`at ${path}`] ?? "");

export function sayTrouble(message) {
  const banner = document.querySelector("#trouble");
  banner.hidden = !message;
  banner.textContent = message && `This page is no longer up to date: ${message}`;
}
