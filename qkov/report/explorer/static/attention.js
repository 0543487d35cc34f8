// On the live page: where one head looks, and who made that query and that key.
"use strict";

const MOST_IN_SQUARE = 40; // tokens, for the whole pattern to be drawn with their names
const SQUARE = { cell: 16, margin: 84, letters: 11 };
const WHY_SHOWN = 6;

/** Destinations down, and sources across. `choose` is given the two of a cell that is clicked. */
function patternSquare(tokens, pattern, choose) {
  const { cell, margin, letters } = SQUARE;
  const size = margin + cell * tokens.length;
  const middle = (position) => margin + cell * (position + 0.7);
  const name = (position) => visible(tokens[position]).slice(0, letters);
  const cells = pattern.map((row, dest) => row.slice(0, dest + 1).map((attention, source) => {
    const place = { x: margin + cell * source, y: margin + cell * dest };
    const look = { width: cell - 1, height: cell - 1, "fill-opacity": 0.05 + 0.95 * attention };
    const rect = svg("rect", { class: "up", ...place, ...look },
      svg("title", {}, `${name(dest)} reads ${name(source)}: ${number(attention)}`));
    rect.onclick = () => choose(dest, source);
    return rect;
  }));
  const square = chart(`0 0 ${size} ${size}`, "The head's attention from every token",
    cells,
    tokens.map((_, dest) => label(margin - 4, middle(dest), "end", name(dest))),
    svg("g", { transform: "rotate(-90)" },
      tokens.map((_, source) => label(4 - margin, middle(source), "start", name(source)))));
  return el("div", { id: "square", style: `width:${1.25 * size}px` }, square);
}

function whySide(side, title, rows) {
  const own = rows.filter((row) => row.side === side);
  const shown = own.slice(0, WHY_SHOWN).map(({ part, score }) => [linked(part), signed(score)]);
  const rest = own.slice(WHY_SHOWN).map(({ score }) => score);
  if (rest.length) shown.push([counted(rest.length, "other"), signed(sum(rest))]);
  return section(side, title, table(["Part", "Share of the score"], shown));
}

function whyBlocks(head, tokens, { dest, source, against }, why) {
  const at = (position) => [code(visible(tokens[position])), ` (position ${position})`];
  return [
    el("p", { id: "score" }, `${head.name} gives `, at(source), ` ${percent(why.attention)} of its attention`,
      against !== null && [", and ", at(against), ` ${percent(why.versus_attention)}`],
      against === null ? ". Its score is " : ". Their scores differ by ",
      `${signed(why.score)}, and each table below sums to that.`),
    el("div", { class: "cards" },
      whySide("query", ["Who made the query, on ", code(visible(tokens[dest]))], why.rows),
      whySide("key", ["Who made the key, on ", code(visible(tokens[source]))], why.rows)),
  ];
}

/** The positions that the address names, as far as this text has them. */
function chosenPositions(state, pattern) {
  const named = (key, last) =>
    /^\d+$/.test(state.get(key)) && Number(state.get(key)) <= last ? Number(state.get(key)) : null;
  const dest = named("dest", pattern.length - 1) ?? pattern.length - 1;
  const source = named("source", dest);
  // A softmax sees only differences. The first token, where heads rest, is a poor one to compare.
  const claims = pattern[dest].slice(0, dest + 1).map((attention, position) =>
    (position === source || position === 0 ? -1 : attention));
  const against = named("against", dest) ?? indexOfLargest(claims);
  const isAlone = state.get("against") === "none" || against === source;
  return { dest, source, against: isAlone ? null : against };
}

function drawAttention(box, state, head, { tokens, pattern }) {
  const why = loadingBox({ id: "why" });
  const chosen = chosenPositions(state, pattern);
  const { dest, source, against } = chosen;
  const choose = (values) => {
    state.set(values);
    drawAttention(box, state, head, { tokens, pattern });
  };
  const positions = tokens.map((text, position) => [position, `${position}: ${visible(text)}`]);
  const sources = range(dest + 1).map((position) => {
    const attention = pattern[dest][position];
    const look = { style: tint(attention, 1), "aria-pressed": position === source };
    return button(`source-${position}`, () => choose({ source: position }), look,
      code(visible(tokens[position])), el("small", {}, number(attention)));
  });
  const rivals = [["none", "nothing"], ...positions.slice(0, dest + 1)];
  redraw(box, section("looks", ["Where ", headLink(head.name), " looks"],
    el("div", { class: "beside" },
      tokens.length <= MOST_IN_SQUARE &&
        patternSquare(tokens, pattern, (dest, source) => choose({ dest, source })),
      el("div", { class: "switchable" },
        el("div", { class: "controls" },
          field("From", menuOf("dest", positions, dest, (dest) => choose({ dest }))),
          field("Beside", menuOf("against", rivals, against ?? "none", (against) => choose({ against }))),
          partSwitch(state, head.name, "looks")),
        el("div", { class: "strip", id: "sources" }, sources),
        note("Choose a token to see who made the query and the key."))),
    why));
  if (source === null) return;
  why.load(async (ask) => {
    const question = { ...state.question(), head: head.name, dest, source, versus: against };
    redraw(why, whyBlocks(head, tokens, chosen, await ask("why", question)));
  });
}

function showAttention(box, state, head) {
  box.load(async (ask) => {
    if (!head) return redraw(box, note("Choose a head above to see where it looks, and why."));
    drawAttention(box, state, head, await ask("attention", { ...state.question(), head: head.name }));
  });
}
