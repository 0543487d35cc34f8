// Tables of rows. A row is a source's id, then [ids, scores] for each circuit.
"use strict";

const PAGE_ROWS = 50;
const MORE_ROWS = 200; // for each press of "Show more"

/** Whether these entries are a row's lowest, and not its highest. */
const isLowered = ([, scores]) => scores[0] < 0 && scores[0] <= scores.at(-1);

/** The one rule for whether a head's OV entries are left out. What a suppressor lowers is no noise. */
function isNoise(head, outputs) {
  return head.output_noise === "suppressing" ? !isLowered(outputs) : Boolean(head.output_noise);
}

/** A head's OV entries, unless they are noise and the address does not ask for that. */
function outputEntries(head, outputs, isMatch) {
  const isLeftOut = isNoise(head, outputs) && !inAddress("noise");
  return isLeftOut ? el("small", {}, "left out as noise") : entries(outputs, isMatch);
}

/** One circuit's tokens in a row, with their scores. Those that pass `isMatch` are marked. */
function entries([ids, scores], isMatch = () => false) {
  const entry = (id, rank) => el("span", { class: isMatch(id) ? "entry found" : "entry" },
    token(id), el("small", {}, `${scores[rank]}`));
  return el("div", { class: "entries" }, isLowered([ids, scores]) && el("small", {}, "lowers"), ids.map(entry));
}

/** A table with the `cells` of each item, which draws its rows a page at a time. */
function paged(titles, items, cells, firstRows = PAGE_ROWS) {
  const pager = el("div");
  const moreButton = (shown) => {
    const text = `Show more (${counted(items.length - shown, "row")} left)`;
    const button = el("button", { type: "button" }, text);
    button.onclick = () => {
      pager.showRows(shown + MORE_ROWS);
      const firstNewRow = pager.querySelectorAll("tbody tr")[shown];
      firstNewRow.querySelector("a")?.focus();
    };
    return button;
  };
  pager.showRows = (count) => {
    pager.dataset.shown = count;
    pager.replaceChildren(table(titles, items.slice(0, count).map(cells)));
    if (count < items.length) pager.append(moreButton(count));
  };
  if (items.length) pager.showRows(firstRows);
  return pager;
}

function numbersNote(ranking) {
  const meaning = ranking === "fitted"
    ? "how much it prefers this source to an ordinary one, in nats"
    : "its attention score for this source, before the softmax";
  return note(`The number beside a destination is ${meaning}. That beside an output is how far `,
    "reading the source moves its logit, before the final norm scales it down.");
}

/** Tests a token for holding the text, in any case. Empty text matches nothing. */
function matcher(text) {
  const wanted = visible(text).toLowerCase();
  return (id) => wanted !== "" && visible(run.labels[id]).toLowerCase().includes(wanted);
}

/** First the row whose source is the text, then sources that hold it, then entries that do. */
function rowsMatching(rows, text) {
  if (!text) return rows;
  const isMatch = matcher(text);
  const exact = forms(text).flatMap((form) => rows.filter(([source]) => run.labels[source] === form));
  const bySource = rows.filter(([source]) => isMatch(source));
  const byEntry = rows.filter(([, ...circuits]) => circuits.some(([ids]) => ids.some(isMatch)));
  return [...new Set([...exact, ...bySource, ...byEntry])];
}

/** Rows under a search box. The first few are notable, and have one of `patterns` each.
 *
 * A `head`'s rows end in its outputs. `rowsFor` promises the rows with any more that a text asks for.
 */
function searchable(titles, rows, query, { head, patterns = [], rowsFor } = {}) {
  const input = el("input", {
    id: "filter",
    type: "search",
    value: query.replaceAll("\n", "↵"),
    autocomplete: "off",
    spellcheck: "false",
    placeholder: "Search these rows",
    "aria-label": "Search these rows",
  });
  const status = el("span", { class: "note", role: "status" });
  const results = el("div");
  const stars = new Map(patterns.map((pattern, index) => [rows[index][0], `★ ${pattern}`]));
  const draw = () => {
    const text = unmarked(input.value);
    const isMatch = matcher(text);
    const cells = (row) => {
      const [source, ...circuits] = row;
      const name = el("span", { class: isMatch(source) ? "found" : "" }, token(source));
      const star = stars.has(source) && el("small", { class: "notable" }, stars.get(source));
      const [first, outputs] = circuits;
      return [[name, star], entries(first, isMatch), ...(head ? [outputEntries(head, outputs, isMatch)] : [])];
    };
    const matching = rowsMatching(rows, text);
    status.textContent = (text ? `${matching.length} of ` : "") + counted(rows.length, "row");
    const command = head && `qkov query --head ${head.name} --source ${JSON.stringify(text)}`;
    redraw(results, paged(titles, matching, cells),
      !matching.length && command && note("This page has no such row. This gives it: ", code(command)));
  };
  input.oninput = async () => {
    const typed = input.value;
    advance({ q: unmarked(typed) }, { typed: true });
    draw();
    const more = await rowsFor?.(unmarked(typed));
    if (!more || typed !== input.value) return;
    rows = more;
    draw();
  };
  draw();
  return [el("div", { class: "controls" }, input, status), results];
}

/** Says how `rows` compare with a Parquet table of `sources` sources and `top_k` entries each. */
function coverage(rows, { sources, top_k }, files) {
  const [, [firstIds]] = rows[0];
  const held = `the top ${firstIds.length} for ${counted(rows.length, "source")}`;
  const isWhole = rows.length >= sources && firstIds.length >= top_k;
  const text = isWhole
    ? ["This page holds every row of ", code(files), `: ${held}.`]
    : ["This page holds fewer rows than the Parquet: ", held, ", where ", code(files),
      ` has the top ${top_k} for ${sources.toLocaleString("en")}. `, code("qkov query"),
      " answers for any token."];
  return el("p", { class: "note coverage" }, text);
}

async function bigramsPage(query) {
  const rows = await load("bigrams");
  const itsShare = run.layers
    ? "It holds only what the layers leave over."
    : "This model has no heads, so that is all it has.";
  return [
    "Bigrams",
    el("p", {}, "The direct path goes from a token's embedding straight to the logits. ", itsShare,
      " The commonest sources come first."),
    run.mlps &&
      warning("In a model with MLPs they do most of this work, so expect this table to be noise."),
    section("rows", "What each token raises",
      note("Each number is how far the source raises that output's logit, before the final norm ",
        "scales it down."),
      coverage(rows, run.tables, "data/tables/bigram.parquet"),
      searchable(["Source", "Outputs"], rows, query)),
  ];
}
