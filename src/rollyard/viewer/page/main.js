// Which view an address shows, and the keys that work on all of them.

import { comparePage } from "./compare.js";
import { fill, h } from "./dom.js";
import { episodePage } from "./episode.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { searchPage } from "./search.js";
import { tasksPage } from "./tasks.js";
import { trainingPage } from "./training.js";
import { go, Refusal, sayTrouble, Visit } from "./visit.js";

const VIEWS = [
  [/^\/$/, runsPage],
  [/^\/runs\/([^/]+)\/?$/, runPage],
  [/^\/runs\/([^/]+(?:\/\d+){1,2})\/?$/, episodePage],
  [/^\/compare\/(.+?)\/?$/, comparePage],
  [/^\/tasks\/(.+?)\/?$/, tasksPage],
  [/^\/search\/?$/, searchPage],
  [/^\/trainings\/(\d+)\/?$/, trainingPage],
];
const main = document.querySelector("main");
let visit;

async function show() {
  visit?.end();
  const stay = (visit = new Visit());
  const path = location.pathname;
  main.ariaBusy = "true";
  sayTrouble("");
  let parts;
  try {
    const [pattern, page] = VIEWS.find(([each]) => each.test(path)) ?? [];
    if (!page) throw new Refusal("the viewer has no such page.");
    parts = await page(stay, ...pattern.exec(path).slice(1));
  } catch (error) {
    if (stay.over) return;
    stay.name(["Not shown"]);
    const why = error instanceof Refusal ? error.message : `the page could not be drawn: ${error.message}.`;
    parts = h("div.card.empty", h("p", { role: "alert" }, why), h("a", { href: "/" }, "All runs"));
  }
  if (stay.over) return;
  const moved = main.dataset.path !== path;
  fill(main, parts);
  main.dataset.path = path;
  main.ariaBusy = "false";
  if (moved) main.focus({ preventScroll: true });
  if (moved || history.state?.scroll) scrollTo(0, history.state?.scroll ?? 0);
  if (location.hash === "#rows" && !history.state?.scroll) document.querySelector("#rows")?.scrollIntoView();
  stay.shown?.();
}

function stepRow(by) {
  const rows = [...main.querySelectorAll("[data-row]")];
  const at = rows.findIndex((link) => link.closest("tr").contains(document.activeElement));
  rows[at < 0 ? 0 : at + by]?.focus();
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.theme = dark ? "light" : "dark";
}

const KEYS = {
  j: () => stepRow(1),
  k: () => stepRow(-1),
  u: () => go(visit.up),
  t: switchTheme,
  "/": () => main.querySelector("[data-find]")?.focus(),
  "?": () => document.querySelector("#keys").showModal(),
};

addEventListener("keydown", (event) => {
  const typing = event.target.matches("select, input[type=search], input[type=text]");
  if (typing && event.key === "Escape") {
    event.preventDefault(); // The browser would empty the box, and the filter would go on unseen.
    main.focus({ preventScroll: true });
  }
  if (typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const act = visit.keys[event.key] ?? KEYS[event.key];
  if (!act) return;
  event.preventDefault();
  act(event);
});

addEventListener("click", (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  if (!href || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.replaceState({ scroll: scrollY }, "");
  go(href);
});

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
document.querySelector("#theme").addEventListener("click", switchTheme);
document.querySelector("#help").addEventListener("click", KEYS["?"]);
addEventListener("popstate", show);
addEventListener("moved", show);
show();
