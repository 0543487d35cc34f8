// On the live page: where one head looks, and who made that query and that key.
"use strict";

const MOST_IN_SQUARE = 40; // tokens, for the whole pattern to be drawn with their names
const SQUARE = { cell: 16, margin: 84, letters: 11 };
const WHY_SHOWN = 6;
const WHY_NAMED = 2;
const BIASES = "biases";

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

/** The biases are the same in every text, so they come last. */
function whySide(side, title, rows) {
  const own = rows.filter((row) => row.side === side);
  const parts = own.filter(({ part }) => part !== BIASES);
  const cells = ({ part, score }) => [linked(part), signed(score)];
  const rest = parts.slice(WHY_SHOWN).map(({ score }) => score);
  return section(side, title, table(["Part", "Share of the score"], [
    ...parts.slice(0, WHY_SHOWN).map(cells),
    ...(rest.length ? [[counted(rest.length, "other"), signed(sum(rest))]] : []),
    ...own.filter(({ part }) => part === BIASES).map(cells),
  ]));
}

/** The parts with the largest shares in favour of the source, in words. */
function mainWriters(side, rows) {
  const helping = rows.filter((row) => row.side === side && row.part !== BIASES && row.score > 0);
  const names = helping.slice(0, WHY_NAMED).map(({ part }) => (part === "embedding" ? "the token itself" : part));
  return linked(names.join(" and ") || "no part");
}

function whyBlocks(head, tokens, { dest, source, against }, why) {
  const at = (position) => [code(visible(tokens[position])), ` (position ${position})`];
  return [
    el("p", { id: "score" }, `${head.name} gives `, at(source), ` ${percent(why.attention)} of its attention`,
      against !== null && [", and ", at(against), ` ${percent(why.versus_attention)}`],
      against === null ? ". The largest shares of that score" : ". The largest shares of that difference",
      " come from ", mainWriters("query", why.rows), " in its query, on ", code(visible(tokens[dest])),
      ", and from ", mainWriters("key", why.rows), " in the key."),
    el("div", { class: "cards" },
      whySide("query", ["Who made the query, on ", code(visible(tokens[dest]))], why.rows),
      whySide("key", ["Who made the key, on ", code(visible(tokens[source]))], why.rows)),
    note(`Each table sums to ${signed(why.score)}: the head's score for that token`,
      against !== null && ", less its score for the other", "."),
  ];
}

/** The positions that the address names, as far as this text has them. */
function chosenPositions(pattern) {
  const named = (key, last) =>
    /^\d+$/.test(inAddress(key)) && Number(inAddress(key)) <= last ? Number(inAddress(key)) : null;
  const dest = named("dest", pattern.length - 1) ?? pattern.length - 1;
  // A softmax sees only differences. The first token, where heads rest, is a poor one to compare.
  const mostRead = (...except) => indexOfLargest(pattern[dest].slice(0, dest + 1)
    .map((attention, position) => (except.includes(position) ? -1 : attention)));
  const source = named("source", dest) ?? mostRead(0);
  const against = named("against", dest) ?? mostRead(0, source);
  const isAlone = inAddress("against") === "none" || against === source;
  return { dest, source, against: isAlone ? null : against };
}

function attentionBlocks(live, head, { tokens, template, pattern }, { dest, source, against }) {
  const choose = (values) => {
    advance(values);
    showAttention(live);
  };
  const positions = tokens.map((text, position) => [position, `${position}: ${visible(text)}`]);
  const sources = range(dest + 1).map((position) => {
    const attention = pattern[dest][position];
    const look = { style: tint(attention, 1), "aria-pressed": position === source };
    return button(`source-${position}`, () => choose({ source: position }), look,
      code(visible(tokens[position])), el("small", {}, number(attention)));
  });
  const folded = template.filter((position) => position !== source && position <= dest);
  const total = (stretch) => number(sum(stretch.map((position) => pattern[dest][position])));
  const rivals = [["none", "nothing"], ...positions.slice(0, dest + 1)];
  return el("div", { class: "beside" },
    el("div", { class: "switchable" },
      el("div", { class: "strip", id: "sources" }, withTemplateFolded(sources, folded, total)),
      note("Choose a token to see why it gets that attention."),
      el("div", { class: "controls" },
        field("From", menuOf("dest", positions, dest, (dest) => choose({ dest, source: "", against: "" }))),
        field("Beside", menuOf("against", rivals, against ?? "none", (against) => choose({ against }))),
        partSwitch(live, head.name, "looks"))),
    tokens.length <= MOST_IN_SQUARE && patternSquare(tokens, pattern, (dest, source) => choose({ dest, source })));
}

/** Of the head in the address. If a link has asked for it, the reader is taken there. */
function showAttention(live) {
  const box = live.attention;
  box.load(async (ask) => {
    const head = findHead(inAddress("head"));
    if (!head) return redraw(box);
    const question = { ...liveQuestion(), head: head.name };
    const attention = await ask("attention", question);
    const chosen = chosenPositions(attention.pattern);
    const { dest, source, against } = chosen;
    const blocksOf = (why) => whyBlocks(head, attention.tokens, chosen, why);
    const failed = (error) => (error.name === "AbortError" ? Promise.reject(error) : [warning(error.message)]);
    const [sentence, ...tables] =
      await ask("why", { ...question, dest, source, versus: against }).then(blocksOf, failed);
    redraw(box, section("looks", `Where ${head.name} looks`,
      sentence,
      attentionBlocks(live, head, attention, chosen),
      tables,
      head.sentence && note("In ordinary text: ", linked(head.sentence), " ",
        link({ head: head.name }, `${head.name}'s own page`))));
    if (!("wanted" in box.dataset)) return;
    delete box.dataset.wanted;
    box.scrollIntoView();
    box.focus({ preventScroll: true });
  });
}
