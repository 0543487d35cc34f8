// One head.
"use strict";

const DESTINATIONS = "Destinations that look at it (QK)";
const OUTPUTS = "Outputs that it raises (OV)";
const READS_WITH = { Q: "Queries", K: "Keys", V: "Values" };
const LAST_TOKENS = 14; // of a passage, which are always shown
const AROUND_SOURCE = 3; // tokens shown on each side of the one that gets most attention
const FIRST_LOWERED = 8; // rows, before "Show more"
// For each value of a head's `output_noise`.
const NOISE_WARNINGS = {
  indirect: "The logits do not follow this head's OV rows, so its outputs are left out as noise. ",
  suppressing: "This head lowers what it reads, so the outputs that it raises are left out as noise. ",
};

/** A link to another head, which carries along whatever the rows are being searched for. */
function neighbourLink(head, rel, text) {
  const anchor = el("a", { rel }, text);
  const aim = () => {
    const query = currentPlace().get("q");
    anchor.href = address(query ? { head: head.name, q: query } : { head: head.name });
  };
  aim();
  anchor.onclick = aim;
  return anchor;
}

function neighbours(head) {
  const index = run.heads.indexOf(head);
  const before = run.heads[index - 1];
  const after = run.heads[index + 1];
  return el("nav", { class: "steps", "aria-label": "Other heads" },
    before && neighbourLink(before, "prev", `← ${before.name}`),
    after && neighbourLink(after, "next", `${after.name} →`));
}

/** The end of a passage, and the stretch round each pattern's favourite token. */
function passage({ tokens, attention, described, resting }) {
  const favourite = (pattern) =>
    indexOfLargest(pattern.map((weight, position) => (resting[position] ? -1 : weight)));
  const favourites = [favourite(attention), favourite(described)];
  const isShown = (position) =>
    position >= tokens.length - LAST_TOKENS ||
    favourites.some((source) => Math.abs(position - source) <= AROUND_SOURCE);
  const cell = (position, weight) => {
    if (!isShown(position)) {
      const startsGap = position === 0 || isShown(position - 1);
      return startsGap && el("span", { class: "gap" }, "…");
    }
    const kind = position === tokens.length - 1 ? "stands" : "";
    const look = { class: kind, style: tint(weight, 1), title: number(weight) };
    return el("span", look, token(tokens[position]));
  };
  const line = (pattern) => {
    const cells = pattern.map((weight, position) => cell(position, weight));
    return withArrows(el("div", { class: "text" }, cells));
  };
  return el("div", { class: "passage" },
    el("small", {}, "Real"), line(attention),
    el("small", {}, "Described"), line(described));
}

function passages(page) {
  if (!page.passages.length) return null;
  return section("passages", "Where it looks",
    note("In these passages from the corpus, the head stands on the outlined token. The bluer an ",
      "earlier token, the more attention it gets; full colour is all of it. Under the real ",
      "pattern is the one that the head's description gives, from look-up tables alone."),
    page.typical.length
      ? el("h3", {}, "Typical of when it does not rest")
      : note("In this text, resting tokens always got most of its attention."),
    page.typical.map(passage),
    el("h3", {}, "Its strongest, which need not be like the rest"),
    el("div", { id: "strongest" }, page.passages.map(passage)));
}

function headRules({ rules }) {
  if (!rules.length) return null;
  const cells = (rule) => [
    linked(rule.text),
    percent(rule.attention),
    percent(rule.baseline),
    `${rule.queries}`,
    percent(rule.covers),
    rule.holds ? "holds" : "does not hold",
  ];
  return section("rules", "Rules that were tried",
    note("Each was chosen on some text, and these numbers are from other text. Shares are of the ",
      "attention that resting tokens leave. The first two count only the times that the rule could apply."),
    table(["Rule", "Attention", "By distance", "Times it could apply", "At all times", "Verdict"],
      rules.map(cells)));
}

function atWork(head, page) {
  if (!page.at_work.length || head.output_noise) return null;
  const cells = ([source, dest, out, gain, text]) => [
    el("span", { class: "entries" }, token(source), "…", token(dest), "→", token(out)),
    signed(gain),
    text,
  ];
  return section("work", "What it raises in the corpus",
    note("It reads the first token while it stands on the second, and raises the third, which ",
      "really came next. The gain is the rise in that token's log-probability."),
    table(["Skip-trigram", "Gain", "Passage"], page.at_work.map(cells)));
}

const rowCells = (head) => ([source, qk, ov]) => [token(source), entries(qk), outputEntries(head, ov)];

function lowered(head, page) {
  if (!page.lowered.length || isNoise(head, page.lowered[0][2])) return null;
  const titles = ["Source", DESTINATIONS, "Outputs that it lowers (OV)"];
  return section("lowered", "What it lowers",
    note("This head suppresses: when it reads a source, it makes these outputs less likely."),
    paged(titles, page.lowered, rowCells(head), FIRST_LOWERED));
}

/** A link is its kind, the other head's name and the share. */
function wiring(page) {
  const linkedHead = ([, name, share]) =>
    unbroken(headLink(name), el("small", {}, ` ${percent(share)}`));
  const cell = (links) => el("span", { class: "entries" }, links.map(linkedHead));
  const rows = [];
  for (const [kind, title] of Object.entries(READS_WITH)) {
    const isOfKind = ([linkKind]) => linkKind === kind;
    const fedBy = page.fed_by.filter(isOfKind);
    const feeds = page.feeds.filter(isOfKind);
    if (fedBy.length || feeds.length) rows.push([title, cell(fedBy), cell(feeds)]);
  }
  if (!rows.length) return null;
  return section("links", "Whom it reads, and who reads it",
    note("Queries say what a head looks for, keys what it finds, and values what it passes on. ",
      "Each number is the share of the later head's variance there that comes from the earlier ",
      "one, on the corpus. That is what it reads, and need not be what it needs."),
    table(["", "Its own come from", "It is in those of"], rows));
}

function headCards(head, page) {
  const series = (kind, text) => el("span", { class: `series ${kind}` }, text);
  const scores = Object.entries(SCORES).map(([key, { name, meaning }]) => [
    [name, el("small", { class: "below" }, meaning)],
    el("span", { id: key }, scoreText(head, key)),
  ]);
  return el("div", { class: "cards" },
    section("scores", "Scores", facts(scores)),
    section("disc", "Eigenvalues of the OV circuit",
      disc(page.disc),
      note("To the right, a head raises the tokens that it reads; to the left, it lowers them. ",
        `The rim is at ${page.disc.radius}.`)),
    section("profile", "Attention by distance",
      profileChart(page.profile),
      note(`The last three tokens get ${number(head.near_weights)} `,
        series("weights", "from positions alone"),
        ` and ${number(head.near_text)} `, series("up", "on text"), ".")));
}

/** Why this head's tables may mislead, if they may. */
function doubts(head) {
  const trusts = { destinations: destinationTrust(head), outputs: head.ov_trust };
  const reasons = [];
  for (const [what, trust] of Object.entries(trusts)) {
    if (trust >= run.described) continue;
    reasons.push(
      `Trust in the ${what} is ${number(trust)}, so they may say little about ordinary text. `);
  }
  if (head.output_noise) {
    const [noise, text] = inAddress("noise") ? ["", "Leave them out again"] : [1, "Show them anyway"];
    reasons.push(NOISE_WARNINGS[head.output_noise], link(placeWith({ noise }), text));
  }
  return reasons.length ? warning(reasons) : null;
}

/** The head's row for the token that a link asks for, if the token's own page shows one. */
async function askedRows(head, query) {
  const id = forms(query).map(tokenId).find((found) => found !== undefined);
  if (id === undefined) return [];
  const inHeads = await tokenRows(id);
  return inHeads.filter((held) => held.head === head).map(({ row }) => row);
}

/** With the user's tokens and the one that was asked for, so that any link lands on its row. */
async function headTables(head, page, query) {
  const rows = [...rowsBySource(page, await askedRows(head, query)).values()];
  const opening = page.rows
    ? el("p", {}, "Standing on a destination, the head looks back at the source and raises an ",
      "output. Notable sources (★) come first, then the commonest.")
    : warning(`${head.name} is not in the tables. Add it to `, code("tables.heads"),
      " in params.yaml, or ask ", code("qkov query"), ".");
  const rowsFor = async (text) => [...rowsBySource(page, await askedRows(head, text)).values()];
  const tables = section("rows", [headLink(head.name), "'s tables"],
    opening,
    numbersNote(run.tables.ranking),
    doubts(head),
    page.rows && coverage(page.rows, run.tables, "data/tables/{qk,ov}.parquet"),
    searchable(["Source", DESTINATIONS, OUTPUTS], rows, query, { head, patterns: page.patterns, rowsFor }));
  if (query || inAddress("noise")) tables.dataset.landing = "";
  return tables;
}

function exampleRows(head, rows) {
  if (!rows.length) return null;
  const stored = { sources: rows.length, top_k: run.examples.top_k };
  return section("examples", "Your tokens",
    coverage(rows, stored, "data/examples/{qk,ov}.parquet"),
    paged(["Source", DESTINATIONS, OUTPUTS], rows, rowCells(head)));
}

function headRole(head) {
  return el("p", { id: "role", class: "note" }, "Role: ", roleBadge(head.role),
    head.also && `, also ${head.also}`,
    head.evidence && ` (${head.evidence})`);
}

function promptLinks(head, page) {
  const links = run.prompts.map(({ prompt, shown }, n) =>
    link({ prompt, head: head.name }, `${shown.prompt} (push ${signed(page.prompts[n])})`));
  return withArrows(el("p", { class: "note links" }, "See this head on:", links,
    link({ live: "", head: head.name }, "any text")));
}

/** Its part in the task or the prompt from which the reader came. */
function headInContext(head, page) {
  const task = inAddress("in_task");
  const place = run.prompts.findIndex(({ prompt }) => prompt === inAddress("in_prompt"));
  const box = (...children) => el("p", { id: "context" }, children);
  if (run.tasks.includes(task)) {
    const part = page.tasks.find((one) => one.task === task);
    return box("In the task ", link({ task, ...(part && { node: head.name }) }, task), ": ",
      part ? linked(part.sentence) : "it is in no graph.");
  }
  if (place < 0) return null;
  const { prompt, shown, answer } = run.prompts[place];
  return box("After ", el("q", {}, shown.text), ", its push on ", code(visible(answer)),
    ` is ${signed(page.prompts[place])}. `, link({ prompt, head: head.name }, "See where it looks there"));
}

async function headPage(name, query) {
  const head = findHead(name);
  if (!head) throw noSuchHead(name);
  const page = await load(head.name);
  return [
    head.name,
    neighbours(head),
    headInContext(head, page),
    el("p", { id: "sentence" }, linked(head.sentence)),
    headRole(head),
    promptLinks(head, page),
    partsInTasks(head, page),
    mappedPairs(await load("relations"), (best) => best === head.name, () => true),
    headRules(page),
    passages(page),
    atWork(head, page),
    lowered(head, page),
    wiring(page),
    headCards(head, page),
    await headTables(head, page, query),
    exampleRows(head, page.examples),
  ];
}
