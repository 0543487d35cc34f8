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
const SCORES = {
  effect: {
    name: "Effect",
    meaning: "How far predictions move, in nats, when the head's output is replaced by its mean. " +
      "A ≈ marks an estimate.",
  },
  direct_share: {
    name: "Direct share",
    meaning: "How much of that goes straight to the logits, and not through later layers.",
  },
  trust: {
    name: "Trust in its description",
    meaning: "1 if fitted tables predict its attention exactly, 0 if not at all.",
  },
  qk_trust: {
    name: "Trust in its raw QK table",
    meaning: "The same, for the table that knows only the two tokens.",
  },
  ov_trust: {
    name: "Trust in its OV table",
    meaning: "1 if that table predicts what it really writes.",
  },
  row_trust: {
    name: "Row trust",
    meaning: "1 if reading a word moves the logits as its OV row says, once the later layers run.",
  },
  copy_score: {
    name: "Copy score",
    meaning: "+1 if it raises the tokens that it reads, -1 if it lowers them.",
  },
  induction: {
    name: "Induction",
    meaning: "Attention on the token after an earlier copy, in random tokens that repeat.",
  },
  previous_token: {
    name: "Previous token",
    meaning: "Attention one token back, in the same random tokens.",
  },
  duplicate_token: {
    name: "Duplicate token",
    meaning: "Attention on the earlier copy itself.",
  },
};
const FIRST_RANKED = 10; // heads in the list under the map, before "Show more"

const scoreText = (head, key) =>
  key === "effect" ? `${head.exact === false ? "≈" : ""}${number(head.effect, 3)}` : number(head[key] ?? null);
const namedSentence = (head) => `${head.name}: ${head.sentence}`;

/** A role that is named after a pairs file is drawn as a relation. */
const roleKind = (role) => (Object.hasOwn(ROLE_MEANINGS, role) ? role : "relation");

function roleLook(role) {
  const [, letter, colour] = run.roles.find(([name]) => name === roleKind(role));
  return { text: letter, style: letter ? `background:${colour};color:#000` : "" };
}

function roleBadge(role) {
  const { text, style } = roleLook(role);
  return el("span", { class: "role" }, el("span", { class: "swatch", style }, text), role);
}

/** A row for each layer, with what `cell` makes of each head. */
function headGrid(cell) {
  const titles = range(run.width).map((n) => el("th", { scope: "col" }, `H${n}`));
  const rows = range(run.layers).map((layer) => {
    const heads = run.heads.filter((head) => head.layer === layer);
    const cells = heads.map((head) => el("td", {}, cell(head)));
    return el("tr", {}, el("th", { scope: "row" }, `L${layer}`), cells);
  });
  const grid = el("table", { class: "map" }, el("tr", {}, el("td"), titles), rows);
  return withArrows(el("div", { class: "scroll" }, grid));
}

function roleKey() {
  const items = run.roles.map(([role]) => {
    const count = run.heads.filter((head) => roleKind(head.role) === role).length;
    const meaning = el("small", { class: "below" }, ROLE_MEANINGS[role]);
    return count > 0 && el("li", {}, roleBadge(role), ` (${count})`, meaning);
  });
  return el("ul", { class: "key" }, items);
}

/** The grid, with each head's text and style from `lookOf`, and a line about the one pointed at. */
function pointableGrid(lookOf, key) {
  const pointedAt = el("p", { id: "about", class: "note" }, "Point at a head to read what it does.");
  const grid = headGrid((head) => {
    const { text, style, said } = lookOf(head);
    const href = address({ head: head.name });
    const cell = el("a", { href, style, "aria-label": `${head.name}: ${said}` }, text);
    const describe = () => pointedAt.replaceChildren(...linked(namedSentence(head)));
    cell.onfocus = describe;
    cell.onmouseenter = describe;
    return cell;
  });
  return [el("div", { class: "beside" }, grid, key), pointedAt];
}

function rankedHeads(score, explanation) {
  const { name } = SCORES[score];
  const ranked = bestFirst(run.heads, (head) => head[score] ?? -Infinity);
  const cells = (head) => [headLink(head.name), scoreText(head, score), linked(head.sentence)];
  const rows = () =>
    paged(["Head", name, "What it does"], inAddress("lowest") ? ranked.toReversed() : ranked, cells, FIRST_RANKED);
  const list = el("div", {}, rows());
  const reverse = () => {
    advance({ lowest: inAddress("lowest") ? "" : 1 });
    redraw(list, rows());
  };
  return section("ranked", `Heads by ${name.toLowerCase()}`,
    explanation,
    button("reverse", reverse, { class: "small" }, "Reverse the order"),
    list);
}

function mapByRole() {
  const hasEffects = run.heads.some((head) => head.effect !== null);
  const score = hasEffects ? "effect" : "copy_score";
  return [
    ...pointableGrid((head) => ({ ...roleLook(head.role), said: head.role }), roleKey()),
    rankedHeads(score, note(SCORES[score].meaning)),
  ];
}

function mapByScore(score) {
  const largest = score === "effect" ? Math.max(...run.heads.map((head) => head.effect)) : 1;
  const lookOf = (head) => ({
    text: scoreText(head, score),
    style: tint(head[score], largest),
    said: `${head.role}, ${SCORES[score].name} ${scoreText(head, score)}`,
  });
  return [
    note(SCORES[score].meaning, " Full colour is ", number(largest), "; orange is negative."),
    ...pointableGrid(lookOf),
    rankedHeads(score),
  ];
}

function mapPage(firstScore) {
  const scores = Object.entries(SCORES).map(([key, { name }]) => [key, name]);
  const map = switchable({
    id: "by",
    title: "Colour and sort by",
    choices: [["", "Role"], ...scores],
    first: firstScore,
    draw: (score) => (score ? mapByScore(score) : mapByRole()),
  });
  return [
    "Map of the heads",
    el("p", {}, "Each square is an attention head, and each row a layer. Choose one to see where ",
      "it looks and what it writes, or search for any word."),
    map,
    run.examples.sources.length && section("named", "Your tokens", tokenList(run.examples.sources)),
    run.prompts.length && section("prompts", "Prompts", promptTable()),
  ];
}
