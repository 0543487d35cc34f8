// Tables of rows. A row is a source's id, then [ids, scores] for each circuit.
"use strict";

const PAGE_ROWS = 50;

function entries([ids, scores], isFound = () => false) {
  const isLowered = scores[0] < 0 && scores[0] < scores.at(-1);
  const entry = (id, n) => el("span", { class: isFound(id) ? "entry found" : "entry" },
    token(id), el("small", {}, `${scores[n]}`));
  return el("div", { class: "entries" }, isLowered && el("small", {}, "lowers"), ids.map(entry));
}

/** A table that draws its rows a page at a time. */
function paged(titles, items, cells, first = PAGE_ROWS) {
  const box = el("div");
  box.showRows = (count) => {
    const left = items.length - count;
    const more = el("button", { type: "button" }, `Show more (${counted(left, "row")} left)`);
    more.onclick = () => {
      box.showRows(count + 4 * PAGE_ROWS);
      box.querySelectorAll("tbody tr")[count].querySelector("a").focus();
    };
    box.dataset.shown = count;
    box.replaceChildren(table(titles, items.slice(0, count).map(cells)), left > 0 ? more : "");
  };
  if (items.length) box.showRows(first);
  return box;
}

function numbersNote(ranking) {
  const meaning = ranking === "fitted"
    ? "how much it prefers this source to an ordinary one, in nats"
    : "its attention score for this source, before the softmax";
  return note(`The number beside a destination is ${meaning}. That beside an output is how far reading the source `,
    "moves its logit, before the final norm scales it down.");
}

/** Rows under a search box. The one whose source is the search comes first. */
function searchable(titles, rows, place, query, patterns = []) {
  const input = el("input", {
    id: "filter", type: "search", value: query.replaceAll("\n", "↵"), autocomplete: "off",
    spellcheck: "false", placeholder: "Search these rows", "aria-label": "Search these rows",
  });
  const [status, results] = [el("span", { class: "note", role: "status" }), el("div")];
  const draw = () => {
    const text = unmarked(input.value);
    const wanted = visible(text).toLowerCase();
    const isFound = (id) => wanted !== "" && visible(run.labels[id]).toLowerCase().includes(wanted);
    const standing = ([source, ...sides]) => [
      !wanted || run.labels[source] === text, isFound(source), sides.some(([ids]) => ids.some(isFound)),
    ].indexOf(true);
    const found = rows.map((row, n) => ({ row, n, order: standing(row) }))
      .filter(({ order }) => order >= 0).sort((a, b) => a.order - b.order);
    const cells = ({ row: [source, ...sides], n }) => [
      [el("span", { class: isFound(source) ? "found" : "" }, token(source)),
        n < patterns.length && el("small", { class: "notable" }, `★ ${patterns[n]}`)],
      ...sides.map((side) => entries(side, isFound)),
    ];
    status.textContent = (wanted ? `${found.length} of ` : "") + counted(rows.length, "row");
    results.replaceChildren(paged(titles, found, cells));
  };
  input.oninput = () => {
    remember(input.value ? { ...place, q: unmarked(input.value) } : place);
    draw();
  };
  draw();
  return [el("div", { class: "controls" }, input, status), results];
}

/** Says how `rows` compare with a Parquet table of `sources` sources and `top_k` entries each. */
function coverage(rows, { sources, top_k }, files) {
  const top = rows[0][1][0].length;
  const held = `the top ${top} for ${counted(rows.length, "source")}`;
  const text = rows.length < sources || top < top_k
    ? ["This page holds fewer rows than the Parquet: ", held, ", where ", code(files),
      ` has the top ${top_k} for ${sources.toLocaleString("en")}. `, code("qkov query"),
      " answers for any token."]
    : ["This page holds every row of ", code(files), `: ${held}.`];
  return el("p", { class: "note coverage" }, text);
}

async function bigramsPage(query) {
  const rows = await load("bigrams");
  return ["Bigrams",
    el("p", {}, "The direct path goes from a token's embedding straight to the logits. ",
      run.layers ? "It holds only what the layers leave over." : "This model has no heads, so that is all it has.",
      " The commonest sources come first."),
    run.mlps && warning("In a model with MLPs they do most of this work, so expect this table to be noise."),
    section("rows", "What each token raises", note("Each number is how far the source raises that output's logit."), coverage(rows, run.tables, "data/tables/bigram.parquet"),
      searchable(["Source", "Outputs"], rows, { bigrams: "" }, query))];
}
