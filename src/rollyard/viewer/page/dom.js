// Making elements. Strings only ever become text nodes, so stored text is never read as markup.

const SVG = new Set(["svg", "rect", "line", "text", "path", "title", "svg:a", "circle"]);

/** h("td.number", {title}, ...children). Children that are null or false are left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg:", ""))
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(node.style, value);
    else if (value != null && value !== false) node.setAttribute(key, value);
  }
  return fill(node, children);
}

const STOPS = "a, input, select, button, summary, .card";

/** Replace a node's children, and give the focus and any sideways scroll to the twin of what had it. */
export function fill(node, ...children) {
  const before = node.isConnected && node.firstElementChild ? [...node.querySelectorAll(STOPS)] : [];
  const focused = before.indexOf(document.activeElement), key = focused >= 0 && keyOf(before[focused]);
  const scrolls = before.filter((each) => each.matches(".card")).map((each) => each.scrollLeft);
  node.replaceChildren(...children.flat(Infinity).filter((each) => each != null && each !== false));
  if (focused >= 0) {
    const after = [...node.querySelectorAll(STOPS)];
    (key ? after.find((each) => keyOf(each) === key) : after[focused])?.focus({ preventScroll: true });
  }
  if (scrolls.some(Boolean)) node.querySelectorAll(".card").forEach((each, at) => (each.scrollLeft = scrolls[at] ?? 0));
  return node;
}

const keyOf = (node) => node.dataset.key ?? node.getAttribute("href");

export const card = (title, aside, ...children) =>
  h("section.card", h("h2", title, aside ? h("small", aside) : null), children);

export const tile = (label, value, under, tone = "") =>
  h("div.card.tile", h("span", label), h(`b.${tone}`, value), h("span", under));

export const pill = (text, tone = "dim") => h(`span.pill.${tone}`, text);

/** A heading that starts with ">" sets its column to the right. A heading may be a whole `th`. */
export function table(headings, rows, kind = "") {
  const heads = headings.map((each) =>
    each instanceof Node ? each : h(each[0] === ">" ? "th.number" : "th", each.replace(">", "")));
  const line = (cells) => h("tr", cells.map((cell, at) => h(`td.${heads[at].className}`, cell)));
  return h(`table.${kind}`, h("thead", h("tr", heads)), h("tbody", rows.map(line)));
}

const opened = new Set();

/** A fold that stays open from turn to turn, and is filled only once it is opened. */
export function fold(key, title, contents) {
  const node = h("details", h("summary", { "data-key": key }, title));
  const open = () => node.children.length > 1 || node.append(...[contents()].flat(Infinity).filter(Boolean));
  node.addEventListener("toggle", () => (node.open ? opened.add(key) && open() : opened.delete(key)));
  if ((node.open = opened.has(key))) open();
  return node;
}

/** "Previous", the place among `total`, and "Next". `previous` and `next` are addresses, or nothing. */
export function pager({ before = 0, shown, total, previous, next }) {
  const place = `${(before + 1).toLocaleString("en")} to ${(before + shown).toLocaleString("en")}`;
  return (previous || next || shown > 0) && h("nav.row.pager", { "aria-label": "Pages" },
    previous ? h("a", { href: previous, "data-key": "previous" }, "← Previous") : null,
    h("span.grow.dim", shown > 0 && (total == null ? place : `${place} of ${total.toLocaleString("en")}`)),
    next ? h("a", { href: next, "data-key": "next" }, "Next page →") : null);
}
