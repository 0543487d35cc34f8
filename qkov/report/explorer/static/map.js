// The opening page, and the grid of heads that prompts use too.
"use strict";

function roleLook(role) {
  const [, letter, colour] = [role, "relation"].map((x) => run.roles.find(([name]) => name === x)).find(Boolean);
  return { letter, style: letter ? `background:${colour};color:#000` : "" };
}

function roleBadge(role) {
  const { letter, style } = roleLook(role);
  return el("span", { class: "role" }, el("span", { class: "swatch", style }, letter), role);
}

function headGrid(cell) {
  const range = (count) => Array.from({ length: count }, (_, n) => n);
  const top = el("tr", {}, el("td"), range(run.width).map((n) => el("th", { scope: "col" }, `H${n}`)));
  const layer = (n) => el("tr", {}, el("th", { scope: "row" }, `L${n}`),
    run.heads.filter((head) => head.layer === n).map((head) => el("td", {}, cell(head))));
  const grid = el("table", { class: "map" }, top, range(run.layers).map(layer));
  return withArrows(el("div", { class: "scroll" }, grid));
}

function mapPage() {
  const about = el("p", { id: "about", class: "note" }, "Choose a head to see what it reads and writes.");
  const grid = headGrid((head) => {
    const { letter, style } = roleLook(head.role);
    const text = `${head.name}: ${head.role}${head.evidence && ` (${head.evidence})`}`;
    const cell = el("a", { href: address({ head: head.name }), style, "aria-label": text }, letter);
    cell.onfocus = cell.onmouseenter = () => (about.textContent = text);
    return cell;
  });
  const count = (role) => run.heads.filter((head) => head.role === role).length;
  const key = run.roles.filter(([role]) => count(role))
    .map(([role]) => el("li", {}, roleBadge(role), el("small", {}, ` ${count(role)}`)));
  const found = run.heads.length - count("none found");
  const named = run.examples.sources.map(token);
  return ["Map of the heads",
    el("p", {}, `A role was found for ${found} of ${counted(run.heads.length, "head")}. `,
      "Copying and suppressing say what a head would write, not how often it does."),
    el("div", { class: "beside" }, grid, el("ul", { class: "key" }, key)), about,
    named.length && section("named", "Your tokens", withArrows(el("div", { class: "entries" }, named))),
    run.prompts.length && section("prompts", "Prompts", promptTable())];
}
