// One head.
"use strict";

const CIRCUITS = ["Destinations that look at it (QK)", "Outputs that it raises (OV)"];
const READS_WITH = { Q: "Queries", K: "Keys", V: "Values" };
const [NEAR_TOKENS, AROUND_SOURCE] = [14, 3];
const [DESCRIBED, DIRECT] = [0.5, 0.2];

function neighbours(head, query) {
  const step = (by, rel, text) => {
    const other = run.heads[run.heads.indexOf(head) + by];
    if (!other) return null;
    const anchor = el("a", { rel }, text(other.name));
    const aim = (q) => (anchor.href = address({ head: other.name, ...(q && { q }) }));
    aim(query);
    anchor.onclick = () => aim(new URLSearchParams(location.hash.slice(1)).get("q") ?? "");
    return anchor;
  };
  return el("nav", { class: "steps", "aria-label": "Other heads" },
    step(-1, "prev", (name) => `← ${name}`), step(1, "next", (name) => `${name} →`));
}

/** The end of a passage, and the stretch round each pattern's favourite token. */
function passage({ tokens, attention, described }) {
  const peaks = [attention, described].map((row) => row.indexOf(Math.max(...row.slice(1)), 1));
  const isShown = (n) => n >= tokens.length - NEAR_TOKENS || peaks.some((at) => Math.abs(n - at) <= AROUND_SOURCE);
  const line = (row) => withArrows(el("div", { class: "text" }, tokens.map((id, n) => {
    if (!isShown(n)) return (n === 0 || isShown(n - 1)) && el("span", { class: "gap" }, "…");
    const last = n === tokens.length - 1 ? "stands" : "";
    return el("span", { class: last, style: tint(row[n], 1), title: number(row[n]) }, token(id));
  })));
  return el("div", { class: "passage" }, el("small", {}, "Real"), line(attention), el("small", {}, "Described"), line(described));
}

function passages(page) {
  return page.passages.length && section("passages", "Where it looks",
    note("In these passages from the corpus, the head stands on the outlined token. The bluer an earlier token, ",
      "the more attention it gets; full colour is all of it. Under the real pattern is the one that the ",
      "head's description gives, from look-up tables alone."),
    page.passages.map(passage));
}

function atWork(head, page) {
  if (!page.at_work.length || head.direct_share < DIRECT || page.lowered.length) return null;
  const cells = ([source, dest, out, gain, text]) =>
    [el("span", { class: "entries" }, token(source), "…", token(dest), "→", token(out)), signed(gain), text];
  return section("work", "What it raises in the corpus",
    note("It reads the first token while it stands on the second, and raises the third, which really came next. ",
      "The gain is the rise in that token's log-probability."),
    table(["Skip-trigram", "Gain", "Passage"], page.at_work.map(cells)));
}

function lowered(page) {
  return page.lowered.length && section("lowered", "What it lowers",
    note("This head suppresses: when it reads a source, it makes these outputs less likely."),
    paged(["Source", CIRCUITS[0], "Outputs that it lowers (OV)"], page.lowered,
      ([source, ...sides]) => [token(source), ...sides.map((side) => entries(side))], 8));
}

function wiring(page) {
  const heads = (links, kind) => el("span", { class: "entries" }, links.filter(([own]) => own === kind)
    .map(([, name, share]) => el("span", { class: "whole" }, headLink(name), el("small", {}, ` ${percent(share)}`))));
  const kinds = Object.entries(READS_WITH).filter(([kind]) => [...page.fed_by, ...page.feeds].some(([own]) => own === kind));
  return kinds.length && section("links", "Who feeds it, and whom it feeds",
    note("Queries say what a head looks for, keys what it finds, and values what it passes on. Each number is ",
      "the share of the later head's variance there that comes from the earlier one, on the corpus."),
    table(["", "Its own are fed by", "It feeds those of"],
      kinds.map(([kind, name]) => [name, heads(page.fed_by, kind), heads(page.feeds, kind)])));
}

function headCards(head, page) {
  const swatch = (kind, text) => el("span", { class: `series ${kind}` }, text);
  const score = ([key, [name, meaning]]) =>
    [[name, el("small", { class: "below" }, meaning)], el("span", { id: key }, scoreText(head, key))];
  return el("div", { class: "cards" },
    section("scores", "Scores", facts(Object.entries(SCORES).map(score))),
    section("disc", "Eigenvalues of the OV circuit", disc(page.disc),
      note("To the right, a head raises the tokens that it reads; to the left, it lowers them. ",
        `The rim is at ${page.disc.radius}.`)),
    section("profile", "Attention by distance", profileChart(page.profile),
      note(`The last three tokens get ${number(head.near_weights)} `,
        swatch("weights", "from positions alone"), ` and ${number(head.near_text)} `,
        swatch("up", "on text"), ".")));
}

function doubts(head) {
  const onQk = run.tables.ranking === "fitted" ? head.trust : head.qk_trust;
  const found = [[onQk, "destinations"], [head.ov_trust, "outputs"]].filter(([trust]) => !(trust >= DESCRIBED))
    .map(([trust, what]) => `Trust in the ${what} is ${number(trust)}, so they may say little about ordinary text. `);
  if (head.direct_share < DIRECT) found.push("This head writes mostly for later layers, so expect its outputs to be noise.");
  return found.length && warning(found);
}

/** With the user's tokens and the one that was asked for, so that any link lands on its row. */
function skipTrigrams(head, page, query, asked) {
  const held = page.rows ?? [];
  const more = [...page.examples, ...asked];
  const rows = [...held, ...more.filter(([id], n) => ![...held, ...more.slice(0, n)].some(([other]) => other === id))];
  return [
    page.rows ? el("p", {}, "Standing on a destination, the head looks back at the source and raises an output. ",
      "Notable sources (★) come first, then the commonest.")
      : warning(`${head.name} is not in the tables. Add it to `, code("tables.heads"), " in params.yaml, or ask ",
        code("qkov query"), "."),
    numbersNote(run.tables.ranking), doubts(head),
    page.rows && coverage(page.rows, run.tables, "data/tables/{qk,ov}.parquet"),
    searchable(["Source", ...CIRCUITS], rows, { head: head.name }, query, page.patterns)];
}

function exampleRows(rows) {
  const cells = ([source, ...sides]) => [token(source), ...sides.map((side) => entries(side))];
  return section("examples", "Your tokens",
    coverage(rows, { ...run.examples, sources: rows.length }, "data/examples/{qk,ov}.parquet"),
    paged(["Source", ...CIRCUITS], rows, cells));
}

async function headPage(name, query) {
  const head = findHead(name);
  if (!head) throw noSuchHead(name);
  const [page, id] = [await load(head.name), tokenId(query)];
  const own = id === undefined ? [] : await tokenRows(id);
  const asked = own.filter((one) => one.head === head).map(({ row }) => row);
  const prompts = run.prompts.map(({ prompt, shown }) => link({ prompt, head: head.name }, shown.prompt));
  const rows = section("rows", "Its tables", skipTrigrams(head, page, query, asked));
  if (query) rows.querySelector(".controls").dataset.landing = "";
  return [head.name, neighbours(head, query),
    el("p", { id: "sentence" }, linked(head.sentence)),
    el("p", { id: "role", class: "note" }, "Role: ", roleBadge(head.role), head.also && `, also ${head.also}`,
      head.evidence && ` (${head.evidence})`),
    passages(page), atWork(head, page), lowered(page), wiring(page), headCards(head, page),
    prompts.length && withArrows(el("p", { class: "note links" }, "This head on your prompts:", prompts)),
    rows, page.examples.length && exampleRows(page.examples)];
}
