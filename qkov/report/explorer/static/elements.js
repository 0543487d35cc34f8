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

// A place, such as { head: "L9H9" }, names a page. Its address is the part of a link after "#".
const address = (place) => `#${new URLSearchParams(place)}`;
const currentPlace = () => new URLSearchParams(location.hash.slice(1));

/** Changes the address without drawing the page again. */
function remember(place) {
  history.replaceState(history.state, "", address(place));
  document.querySelector("main").dataset.address = location.hash;
}

const link = (place, ...children) => el("a", { href: address(place) }, children);
const headLink = (name) => (run.pages ? link({ head: name }, name) : name);
const code = (text) => el("code", {}, text);
const note = (...children) => el("p", { class: "note" }, children);
const warning = (...children) => el("p", { class: "warning" }, children);
const unbroken = (...children) => el("span", { class: "whole" }, children);
const section = (id, title, ...children) => el("section", { id }, el("h2", {}, title), children);

const PART_NAME = /(L\d+H\d+|MLP\d+(?:N\d+)?)/;

/** The place of a head's, an MLP's or a neuron's page. With no project, only a neuron has one. */
function partPlace(name) {
  const isNeuron = /^MLP\d+N/.test(name);
  if (!run.pages && !(run.live && isNeuron)) return null;
  return name.startsWith("MLP") ? { mlp: name } : { head: name };
}

/** Text in which each part's name is a link. */
function linked(text) {
  const textAndNamesInTurn = text.split(PART_NAME);
  return textAndNamesInTurn.map((part, n) => (n % 2 && partPlace(part) ? link(partPlace(part), part) : part));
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
 * The address follows the choice, as `placeOf` says.
 */
function switchable({ id, title, choices, first, placeOf, draw }) {
  const menu = el("select", { id }, choices.map(([value, name]) => el("option", { value }, name)));
  if (choices.some(([value]) => value === first)) menu.value = first;
  const shown = el("div", {}, draw(menu.value));
  menu.onchange = () => {
    remember(placeOf(menu.value));
    // Or a shorter page would scroll under the pointer.
    shown.style.minHeight = `${shown.offsetHeight}px`;
    shown.replaceChildren(...draw(menu.value));
  };
  const labelled = el("div", { class: "controls" }, el("label", { for: id }, title), menu);
  return el("div", { class: "switchable" }, labelled, shown);
}

/** A list of [name, value] pairs. */
function facts(pairs) {
  const fact = ([name, value]) => [el("dt", {}, name), el("dd", {}, value)];
  return el("dl", {}, pairs.filter(Boolean).map(fact));
}

function table(titles, rows) {
  const header = el("tr", {}, titles.map((title) => el("th", { scope: "col" }, title)));
  const body = rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))));
  const whole = el("table", {}, el("thead", {}, header), el("tbody", {}, body));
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
