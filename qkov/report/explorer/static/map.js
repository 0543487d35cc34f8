// The opening page, and the grid of heads that prompts and tasks use too.
"use strict";

const ROLE_MEANINGS = {
  induction: "looks at what followed an earlier copy of the current token",
  "previous-token": "looks one token back",
  "duplicate-token": "looks at earlier copies of the current token",
  positional: "keeps to the last three tokens",
  relation: "maps a word to another, and not back",
  copying: "its OV table raises the token that it reads",
  suppressing: "its OV table lowers the token that it reads",
  "none found": "none of these; its page still says what it does",
};
// Each score's name, and what it is for.
const SCORES = {
  effect: ["Effect", "How far predictions move, in nats, when the head's output is replaced by its mean."],
  direct_share: ["Direct share", "How much of that goes straight to the logits, and not through later layers."],
  trust: ["Trust in its description", "1 if fitted tables predict its attention exactly, 0 if not at all."],
  qk_trust: ["Trust in its raw QK table", "The same, for the table that knows only the two tokens."],
  ov_trust: ["Trust in its OV table", "1 if that table predicts what it really writes."],
  copy_score: ["Copy score", "+1 if it raises the tokens that it reads, -1 if it lowers them."],
  induction: ["Induction", "Attention on the token after an earlier copy, in random tokens that repeat."],
  previous_token: ["Previous token", "Attention one token back, in the same random tokens."],
  duplicate_token: ["Duplicate token", "Attention on the earlier copy itself."],
};
const scoreText = (head, key) => number(head[key], key === "effect" ? 3 : 2);

const roleKind = (role) => (Object.hasOwn(ROLE_MEANINGS, role) ? role : "relation");

function roleLook(role) {
  const [, letter, colour] = run.roles.find(([name]) => name === roleKind(role));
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

function roleKey() {
  const count = (role) => run.heads.filter((head) => roleKind(head.role) === role).length;
  return el("ul", { class: "key" }, run.roles.filter(([role]) => count(role)).map(([role]) =>
    el("li", {}, roleBadge(role), ` (${count(role)})`, el("small", { class: "below" }, ROLE_MEANINGS[role]))));
}

function headMap(by) {
  const about = el("p", { id: "about", class: "note" }, "Point at a head to read what it does.");
  const largest = by === "effect" ? Math.max(...run.heads.map((head) => head.effect)) : 1;
  const grid = headGrid((head) => {
    const { letter, style } = by ? { letter: scoreText(head, by), style: tint(head[by], largest) } : roleLook(head.role);
    const cell = el("a", { href: address({ head: head.name }), style, "aria-label": `${head.name}: ${head.sentence}` }, letter);
    cell.onfocus = cell.onmouseenter = () => about.replaceChildren(...linked(`${head.name}: ${head.sentence}`));
    return cell;
  });
  const key = by ?? (run.heads.some((head) => head.effect !== null) ? "effect" : "copy_score");
  const ranked = [...run.heads].sort((a, b) => (b[key] ?? -Infinity) - (a[key] ?? -Infinity));
  return [by && note(SCORES[by][1], " Full colour is ", number(largest), "; orange is negative."),
    el("div", { class: "beside" }, grid, !by && roleKey()), about,
    section("ranked", `Heads by ${SCORES[key][0].toLowerCase()}`, !by && note(SCORES[key][1]),
      paged(["Head", SCORES[key][0], "What it does"], ranked,
        (head) => [headLink(head.name), scoreText(head, key), linked(head.sentence)], 10))].filter(Boolean);
}

function mapPage(by) {
  const choices = [["", "Role"], ...Object.entries(SCORES).map(([key, [name]]) => [key, name])];
  return ["Map of the heads",
    el("p", {}, "Each square is an attention head, and each row a layer. Choose one to see where it looks ",
      "and what it writes, or search for any word."),
    switchable("by", "Colour and sort by", choices, by, (key) => (key ? { by: key } : {}), (key) => headMap(key || null)),
    run.examples.sources.length && section("named", "Your tokens", tokenList(run.examples.sources)),
    run.prompts.length && section("prompts", "Prompts", promptTable())];
}
