// The pieces that pages are made of. Strings only ever become text nodes, never markup.
"use strict";

/** Children may be nested lists. Falsy ones are left out, so `condition && child` is optional. */
function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** What tells a control from the others, once it has been drawn again. */
const controlKey = (control) =>
  control.id || `${control.closest("tr")?.querySelector("a")?.href} ${control.href ?? control.textContent}`;

/** Gives `box` new children, and keeps the focus, the scrolls and whatever is being typed. */
function redraw(box, ...children) {
  const active = document.activeElement;
  const focus = active !== box && box.contains(active) &&
    { key: controlKey(active), top: active.getBoundingClientRect().top, caret: active.selectionStart };
  const typed = [...box.querySelectorAll("input[id]")].filter((one) => one.value !== one.defaultValue);
  const lefts = sidewaysScrolls(box);
  box.replaceChildren();
  fill(box, {}, children);
  explainTerms(box);
  const inBox = [...box.querySelectorAll("a, button, input, select")];
  const successor = (key) => inBox.find((control) => controlKey(control) === key);
  for (const { id, value, defaultValue } of typed) {
    if (successor(id)?.defaultValue === defaultValue) successor(id).value = value;
  }
  scrollSideways(box, lefts.length === sidewaysScrolls(box).length ? lefts : []);
  if (!focus) return;
  const same = successor(focus.key);
  (same ?? inBox.find((control) => control.matches(active.tagName)))?.focus({ preventScroll: true });
  if (same) scrollBy(0, same.getBoundingClientRect().top - focus.top);
  if (same && focus.caret) same.setSelectionRange(focus.caret, focus.caret);
}

function button(id, action, attributes, ...children) {
  const made = el("button", { ...(id && { id }), type: "button", ...attributes }, children);
  made.onclick = action;
  return made;
}

/** Detail that opens on request. The address says whether it is open. */
function disclosure(name, title, ...children) {
  const opened = () => inAddress("open").split(",").filter(Boolean);
  const box = el("details", { id: `more-${name}` }, el("summary", {}, title), children);
  box.open = opened().includes(name);
  box.ontoggle = () => {
    if (!box.isConnected || box.open === opened().includes(name)) return;
    remember({ open: (box.open ? [...opened(), name] : opened().filter((one) => one !== name)).join(",") });
  };
  return box;
}

const link = (place, ...children) => el("a", { href: address(place) }, children);
const code = (text) => el("code", {}, text);
const note = (...children) => el("p", { class: "note" }, children);
const warning = (...children) => el("p", { class: "warning" }, children);
const unbroken = (...children) => el("span", { class: "whole" }, children);
const section = (id, title, ...children) => el("section", { id }, el("h2", {}, title), children);

const NAME_OR_TOKEN = /("(?:[^"\\]|\\.)*"|L\d+H\d+|MLP\d+(?:N\d+)?)/;
const NO_POSITIONS = { dest: "", source: "", against: "" };

const isLivePage = () => Boolean(run.live) && currentPlace().has("live");

/** The task or prompt that the reader is in, which a part's page then opens on. */
function context() {
  const place = currentPlace();
  if (place.has("task")) return { in_task: place.get("task") };
  return place.has("prompt") ? { in_prompt: place.get("prompt") } : {};
}

/** The place of a head's, an MLP's or a neuron's page. With no project, only a neuron has one. */
function partPlace(name) {
  const isNeuron = /^MLP\d+N/.test(name);
  if (!run.pages && !(run.live && isNeuron)) return null;
  return { [name.startsWith("MLP") ? "mlp" : "head"]: name, ...context() };
}

/** `make` is `el` or `svg`. On the live page a head opens there, at any `positions`. */
function partLink(name, { make = el, child = name, positions = {} } = {}) {
  if (isLivePage() && findHead(name)) {
    const values = { head: name, ...NO_POSITIONS, ...positions };
    return make("a", { href: address(placeWith(values)), "data-opens": JSON.stringify(values) }, child);
  }
  return partPlace(name) ? make("a", { href: address(partPlace(name)) }, child) : child;
}

const headLink = (name) => partLink(name);

/** A token as a sentence quotes it. One that has a page is a link. */
function quotedToken(quoted) {
  const text = quoted.slice(1, -1).replace(/\\(["\\nt])/g, (_, escaped) => JSON.parse(`"\\${escaped}"`));
  const hasPage = run.pages && tokenId(text) !== undefined;
  return el("span", { class: "quoted" }, hasPage ? link({ token: text }, quoted) : quoted);
}

/** Text in which each part's name and each quoted token is a link. */
function linked(text) {
  const named = (piece) => (piece.startsWith('"') ? quotedToken(piece) : partLink(piece));
  return text.split(NAME_OR_TOKEN).map((piece, n) => (n % 2 ? named(piece) : piece));
}

/** One cell for each token. Each stretch of a chat's `template` is a button that unfolds it.
 *
 * `total` gives the number to show for a stretch's positions.
 */
function withTemplateFolded(cells, template, total = () => "") {
  const isFolded = (position) => template.includes(position);
  return cells.map((cell, start) => {
    if (!isFolded(start)) return cell;
    if (isFolded(start - 1)) return null;
    const positions = [];
    while (isFolded(start + positions.length)) positions.push(start + positions.length);
    const unfold = () => {
      const shown = positions.map((position) => cells[position]);
      folded.replaceWith(...shown);
      (shown[0].querySelector("a") ?? shown[0]).focus();
    };
    const look = { class: "folded", title: "Show these tokens of the chat's template" };
    const folded = button("", unfold, look,
      el("span", {}, `${positions.length} of the template`), el("small", {}, total(positions)));
    return folded;
  });
}

/** A link to its page, if there are pages. */
function tokenNamed(text) {
  if (!run.pages) return el("span", { class: "token" }, visible(text));
  return el("a", { class: "token", href: address({ token: text }) }, visible(text));
}

const token = (id) => tokenNamed(run.labels[id]);

function tokenList(ids) {
  return withArrows(el("div", { class: "entries" }, ids.map(token)));
}

/** A menu of [value, name] choices over what `draw` makes of the chosen one.
 *
 * The address has the choice under the key `id`.
 */
function switchable({ id, title, choices, first, draw }) {
  const menu = el("select", { id }, choices.map(([value, name]) => el("option", { value }, name)));
  if (choices.some(([value]) => value === first)) menu.value = first;
  const shown = el("div", {}, draw(menu.value));
  menu.onchange = () => {
    advance({ [id]: menu.value });
    // Or a shorter page would scroll under the pointer.
    shown.style.minHeight = `${shown.offsetHeight}px`;
    redraw(shown, draw(menu.value));
  };
  const labelled = el("div", { class: "controls" }, el("label", { for: id }, title), menu);
  return el("div", { class: "switchable" }, labelled, shown);
}

/** A list of [name, value] pairs. */
function facts(pairs) {
  const fact = ([name, value]) => [el("dt", {}, name), el("dd", {}, value)];
  return el("dl", {}, pairs.filter(Boolean).map(fact));
}

const LONG_CELL = 8; // words

function table(titles, rows) {
  const header = el("tr", {}, titles.map((title) => el("th", { scope: "col" }, title)));
  const body = rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))));
  const endsInProse = body.some((row) => row.lastChild.textContent.split(" ").length > LONG_CELL);
  const look = endsInProse ? { class: "prose" } : {}; // which a narrow window puts under its row
  const whole = el("table", look, el("thead", {}, header), el("tbody", {}, body));
  return withArrows(el("div", { class: "scroll" }, whole));
}

const ARROWS = {
  ArrowUp: { down: -1, right: 0 },
  ArrowDown: { down: 1, right: 0 },
  ArrowLeft: { down: 0, right: -1 },
  ArrowRight: { down: 0, right: 1 },
  Home: { down: 0, right: -Infinity },
  End: { down: 0, right: Infinity },
};

/** The links in each row of a table. A box with no table is one row. */
function linksByRow(box) {
  const tableRows = [...box.querySelectorAll("tr")];
  const rows = tableRows.length ? tableRows : [box];
  return rows.map((row) => [...row.querySelectorAll("a")]).filter((links) => links.length);
}

/** Makes a table or a strip of links one stop for Tab, within which the arrow keys move. */
function withArrows(box) {
  const grid = linksByRow(box);
  const nearest = (list, index) => list[Math.max(0, Math.min(index, list.length - 1))];
  const stopAt = (stop) => {
    for (const anchor of grid.flat()) anchor.tabIndex = anchor === stop ? 0 : -1;
  };
  stopAt(grid[0]?.[0]);
  box.addEventListener("focusin", ({ target }) => {
    if (target.matches("a")) stopAt(target);
  });
  box.addEventListener("keydown", (event) => {
    const move = ARROWS[event.key];
    const row = grid.findIndex((links) => links.includes(event.target));
    if (!move || row < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const column = grid[row].indexOf(event.target);
    const newRow = nearest(grid, row + move.down);
    nearest(newRow, column + move.right).focus();
  });
  return box;
}
