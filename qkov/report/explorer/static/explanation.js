// One prediction, explained: for a prompt's page, the live page and a single file.
"use strict";

const COMPONENTS = { head: "All heads", mlp: "All MLPs", direct: "Direct path", stream: "Changed streams", bias: "Biases" };
const WRITTEN_SHOWN = 4;

const someTokens = (texts) =>
  el("span", { class: "entries" }, texts.slice(0, WRITTEN_SHOWN).map(tokenNamed));
const respondsTo = ({ responds_to }) => responds_to ?? "";
const partEffect = ({ effect, exact }) =>
  effect === null ? "…" : `${exact ? "" : "≈"}${signed(effect)}`;

/** What is pushed, and what falls. */
function measured({ summary, tokens }) {
  const answer = code(visible(tokens.answers ? summary.answer : tokens.answer[0]));
  if (!tokens.versus) return ["the logit of ", answer];
  return ["the lead of ", answer, " over ", code(visible(tokens.rivals ? summary.versus : tokens.versus[0]))];
}

function probabilityFinding({ summary }) {
  return [
    "unchanged" in summary ? "The changed model gives " : "The model gives ",
    code(visible(summary.answer)), ` a probability of ${probability(summary.probability)}`,
    "unchanged" in summary && `, where it gave ${probability(summary.unchanged)}`,
    summary.contrast && [
      ", and after ", el("q", {}, summary.shown.contrast),
      `, ${probability(summary.contrast_probability)}`,
    ],
    ". ",
  ];
}

function partsFinding({ parts }) {
  const pushesMost = parts.pushing.find(({ push }) => push > 0);
  const needsMost = parts.needed.find(({ effect }) => effect > 0);
  return [
    pushesMost && linked(`The largest push is from ${pushesMost.component} (${signed(pushesMost.push)}). `),
    needsMost && linked(`Of the parts that were run, it needs ${needsMost.component} most.`),
  ];
}

function predictionsCard({ summary, predictions }, { answerCell = tokenNamed }) {
  const isChanged = "unchanged" in summary;
  const cells = (row) => [
    answerCell(row.token),
    el("span", { class: "bar", style: `--share:${100 * row.probability}%` }, probability(row.probability)),
    ...(isChanged ? [probability(row.unchanged)] : []),
  ];
  const titles = ["Next token", "Probability", ...(isChanged ? ["Unchanged"] : [])];
  return section("predictions", "Predictions", table(titles, predictions.map(cells)));
}

function totalsCard(page) {
  const { summary, tokens, totals } = page;
  const present = Object.entries(COMPONENTS).filter(([kind]) => kind in totals);
  const hasSeveralTokens = tokens.answer.length > 1 || tokens.versus?.length > 1;
  return section("totals", "Where the logit comes from",
    facts(present.map(([kind, title]) => [title, signed(totals[kind])])),
    note("A push is what one part writes straight onto ", measured(page),
      `. Together they make ${signed(summary.explained)}.`),
    tokens.versus && note(code(visible(summary.versus)),
      ` has a probability of ${probability(summary.versus_probability)}.`),
    hasSeveralTokens && note("For several tokens, the probability is the product of theirs, and ",
      "the pushes are for the first."),
    summary.retokenized && note("As one text, prompt and answer would be cut into other tokens."));
}

function lensCard({ lens }) {
  if (!lens.length) return null;
  const cells = ({ layer, rank, tokens }) =>
    [`${layer}`, rank.toLocaleString("en"), someTokens(tokens.slice(0, 2))];
  return section("lens", "If it stopped early",
    table(["After layer", "Answer's rank", "Likeliest"], lens.map(cells)));
}

/** `control`, if given, makes a last cell for each part. */
function partsTable(rows, control, titles = [], cells = () => []) {
  const rowOf = (row) => [
    [linked(row.component), respondsTo(row) && el("small", { class: "below" }, respondsTo(row))],
    signed(row.push),
    partEffect(row),
    ...cells(row),
    ...(control ? [control(row.component)] : []),
  ];
  return table(["Part", "Push", "Effect", ...titles, ...(control ? ["Switch"] : [])], rows.map(rowOf));
}

function strongParts(page, { partControl }) {
  const { pushing, needed, heads, neurons } = page.parts;
  const text = page.tokens.text;
  const controlIn = (list) => partControl && ((part) => partControl(part, list));
  const writes = (row) => [someTokens(row.raises), someTokens(row.lowers), row.answer_rank.toLocaleString("en")];
  const reads = (row) => unbroken(tokenNamed(text[row.source]), ` ${percent(row.attention)}`);
  const falls = page.tokens.versus ? "that lead" : "the answer's log-probability";
  return el("div", { id: "parts" },
    el("div", { class: "cards" },
      section("pushing", "What pushes it",
        partsTable(pushing, controlIn("pushing")),
        note("Straight onto ", measured(page), ". Later layers may undo a push, or stand in for it.")),
      run.layers && section("needed", "What it depends on",
        needed.length ? partsTable(needed, controlIn("needed")) : note("Running the model without each part…"),
        note(`An effect is how far ${falls} falls when the model runs with that part's mean in `,
          "its place. A ≈ marks an estimate. ",
          run.mlps && linked("MLP0 acts as the embedding, and is not ranked.")))),
    heads.length && section("steps", "Skip-trigrams",
      note("From the last token, ", tokenNamed(text.at(-1)), ", each head reads a source. These ",
        "tokens stand out in what it writes for that source. A rank of 1 is the most raised of all ",
        "tokens, and -1 the most lowered."),
      partsTable(heads, controlIn("steps"), ["Reads", "Raises", "Lowers", "Answer's rank"],
        (row) => [reads(row), ...writes(row)])),
    neurons.length && section("neurons", "Neurons",
      partsTable(neurons, controlIn("neurons"), ["Raises", "Lowers", "Answer's rank"], writes)));
}

/** `options` has the `head` to show first, and the live page's controls. */
function partBlocks(page, options) {
  return [
    el("div", { class: "cards" }, predictionsCard(page, options), lensCard(page), totalsCard(page)),
    strongParts(page, options),
    run.layers && pushesByHead(page, options),
  ];
}

function explanation(page, options) {
  return [
    page.trace && [traceBlocks(page.trace), el("h2", {}, "The parts")],
    el("p", { id: "sentence" }, probabilityFinding(page), partsFinding(page)),
    partBlocks(page, options),
  ];
}
