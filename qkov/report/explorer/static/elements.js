// The pieces that pages are made of. Strings only ever become text nodes, never markup.
"use strict";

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

function number(value, digits = 2) {
  return value === null ? "n/a" : value.toFixed(digits).replace(/^-(?=[0.]+$)/, "");
}

const signed = (value) => number(value).replace(/^(?=\d)/, "+");
const percent = (value) => (value === null ? "n/a" : `${number(100 * value, 0)}%`);
const probability = (p) => (p > 0 && p < 1e-4 ? p.toExponential(1) : number(p, 4));
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

const address = (place) => `#${new URLSearchParams(place)}`;
const link = (place, ...children) => el("a", { href: address(place) }, children);
const code = (text) => el("code", {}, text);
const note = (...children) => el("p", { class: "note" }, children);
const warning = (...children) => el("p", { class: "warning" }, children);
const whole = (text) => el("span", { class: "whole" }, text);
const headLink = (name) => link({ head: name }, name);
const linked = (text) => text.split(/(L\d+H\d+)/).map((part, n) => (n % 2 ? headLink(part) : part));
const tokenList = (ids) => withArrows(el("div", { class: "entries" }, ids.map(token)));
const section = (id, title, ...children) => el("section", { id }, el("h2", {}, title), children);

/** Changes the address without drawing the page again. */
function remember(place) {
  history.replaceState(history.state, "", address(place));
  document.querySelector("main").dataset.address = location.hash;
}

/** A menu of [value, name] choices over what `draw` makes of the chosen one. The address follows it. */
function switchable(id, title, choices, first, placeOf, draw) {
  const select = el("select", { id }, choices.map(([value, name]) => el("option", { value }, name)));
  if (choices.some(([value]) => value === first)) select.value = first;
  const shown = el("div", {}, draw(select.value));
  select.onchange = () => {
    remember(placeOf(select.value));
    shown.style.minHeight = `${shown.offsetHeight}px`; // or a shorter page would scroll under the pointer
    shown.replaceChildren(...draw(select.value));
  };
  return el("div", { class: "switchable" }, el("div", { class: "controls" }, el("label", { for: id }, title), select), shown);
}

function token(id) {
  const text = run.labels[id];
  return el("a", { class: "token", href: address({ token: text }) }, visible(text));
}

function facts(pairs) {
  const rows = pairs.filter(Boolean).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
  return el("dl", {}, rows);
}

function table(titles, rows) {
  const head = el("tr", {}, titles.map((title) => el("th", { scope: "col" }, title)));
  const body = rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))));
  const made = el("table", {}, el("thead", {}, head), el("tbody", {}, body));
  return withArrows(el("div", { class: "scroll" }, made));
}

/** Makes a table or a strip of links one stop for Tab, within which the arrow keys move. */
function withArrows(box) {
  const links = (node) => [...node.querySelectorAll("a")];
  const lines = [...box.querySelectorAll("tr")];
  const grid = (lines.length ? lines : [box]).map(links).filter((line) => line.length);
  const stopAt = (stop) => grid.flat().forEach((one) => (one.tabIndex = one === stop ? 0 : -1));
  const clamp = (list, n) => list[Math.max(0, Math.min(n, list.length - 1))];
  const moves = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    Home: [0, -Infinity], End: [0, Infinity],
  };
  stopAt(grid[0]?.[0]);
  box.addEventListener("focusin", ({ target }) => target.matches("a") && stopAt(target));
  box.addEventListener("keydown", (event) => {
    const [move, y] = [moves[event.key], grid.findIndex((line) => line.includes(event.target))];
    if (!move || y < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    clamp(clamp(grid, y + move[0]), grid[y].indexOf(event.target) + move[1]).focus();
  });
  return box;
}
