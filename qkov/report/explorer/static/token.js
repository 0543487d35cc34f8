// One token, across the heads.
"use strict";

const MOST_SIMILAR = 24;
const MOST_SOURCES = 10; // for each head in which the token is a destination or an output
const FIRST_HEADS = 6; // of those heads, before "Show more"
const FIRST_OTHER_HEADS = 3; // of the heads that write less for it

// The two places in a row where a token can be an entry.
const AS_DESTINATION = {
  id: "destination",
  title: "As a destination",
  column: "Sources that it looks at (QK)",
  entriesIn: ([, qk]) => qk,
  trustIn: destinationTrust,
  isShown: () => true,
};
const AS_OUTPUT = {
  id: "output",
  title: "As an output",
  column: "Sources that raise it (OV)",
  entriesIn: ([, , ov]) => ov,
  trustIn: (head) => head.ov_trust,
  isShown: (head, outputs) => !isNoise(head, outputs) && !isLowered(outputs),
};

function similarTokens(text) {
  const wanted = text.trim().toLowerCase() || text;
  const isSimilar = (id) => run.labels[id] !== text && run.labels[id].toLowerCase().includes(wanted);
  const ids = range(run.labels.length).filter(isSimilar);
  if (!ids.length) return null;
  ids.sort((a, b) => run.labels[a].length - run.labels[b].length);
  return section("similar", "Tokens spelt like it", tokenList(ids.slice(0, MOST_SIMILAR)));
}

/** Links to this token's row on the head's page. */
function headCell(head, id) {
  return [
    link({ head: head.name, q: run.labels[id] }, head.name),
    el("small", { class: "below wide-only" }, linked(head.sentence)),
  ];
}

/** What a score counts for. A table may not hold on text, or may be only for later layers. */
function merit(score, trust, head) {
  return Math.abs(score) * Math.max(0, trust) * Math.max(0, head.row_trust ?? head.direct_share ?? 1);
}

function bestFirst(items, valueOf) {
  return items.toSorted((a, b) => valueOf(b) - valueOf(a));
}

/** A table of the token's row in each of some heads, with the strongest output first. */
function sourceTable(id, heads, firstRows) {
  const strength = ({ head, row }) => {
    const outputs = AS_OUTPUT.entriesIn(row);
    return isNoise(head, outputs) ? -1 : merit(outputs[1][0], head.ov_trust, head);
  };
  const cells = ({ head, row: [, qk, ov] }) => [headCell(head, id), entries(qk), outputEntries(head, ov)];
  return paged(["Head", DESTINATIONS, OUTPUTS], bestFirst(heads, strength), cells, firstRows);
}

/** `loudest` has the heads that write most for the token, and `tables` every head's rows. */
function asSource(id, loudest, tables) {
  const listed = new Set(loudest.map(({ head }) => head));
  const others = tables
    .filter(({ head, rows }) => rows.has(id) && !listed.has(head))
    .map(({ head, rows }) => ({ head, row: rows.get(id) }));
  return [
    section("source", "When a head reads it",
      note(`These ${counted(loudest.length, "head")} write most for it.`),
      numbersNote(run.tokens.ranking),
      sourceTable(id, loudest, PAGE_ROWS)),
    others.length && section("others", "In other heads", sourceTable(id, others, FIRST_OTHER_HEADS)),
  ];
}

/** Of one head's rows, the best that have the token on this side. */
function sourcesWith(id, { head, rows }, side) {
  const hits = [];
  for (const [source, row] of rows) {
    const [ids, scores] = side.entriesIn(row);
    if (!ids.includes(id) || !side.isShown(head, [ids, scores])) continue;
    hits.push({ source, score: scores[ids.indexOf(id)] });
  }
  return bestFirst(hits, (hit) => hit.score).slice(0, MOST_SOURCES);
}

function asEntry(id, tables, side) {
  const heads = tables
    .map((table) => ({ head: table.head, hits: sourcesWith(id, table, side) }))
    .filter(({ hits }) => hits.length);
  if (!heads.length) return null;
  const strength = ({ head, hits }) => merit(hits[0].score, side.trustIn(head), head);
  const cells = ({ head, hits }) => [
    headCell(head, id),
    entries([hits.map((hit) => hit.source), hits.map((hit) => hit.score)]),
  ];
  return section(side.id, side.title,
    paged(["Head", side.column], bestFirst(heads, strength), cells, FIRST_HEADS));
}

/** The token's id, and the tokens that a reader may have meant instead. */
function tokenNote(id) {
  const text = run.labels[id];
  const hasSpace = text.startsWith(" ");
  const twin = tokenId(hasSpace ? text.slice(1) : ` ${text}`);
  const where = hasSpace ? "With no space before it, " : "In mid-sentence, ";
  return note(`Token ${id}. `,
    twin !== undefined && [where, "the model sees another token: ", token(twin), ". "]);
}

function directPath(id, bigrams) {
  const row = bigrams.find(([source]) => source === id);
  if (!row || run.mlps) return null;
  const [, outputs] = row;
  return section("direct", "Raises by the direct path", withArrows(entries(outputs)));
}

async function tokenPage(id) {
  const withRows = async (head) => ({ head, rows: rowsBySource(await load(head.name)) });
  const [loudest, bigrams, ...tables] =
    await Promise.all([tokenRows(id), load("bigrams"), ...run.heads.map(withRows)]);
  return [
    visible(run.labels[id]),
    tokenNote(id),
    offers(run.labels[id]),
    mappedPairs(await load("relations"), () => true,
      ({ source, out }) => [source, out].includes(run.labels[id])),
    directPath(id, bigrams),
    await neuronsOfToken(id),
    run.layers && asSource(id, loudest, tables),
    asEntry(id, tables, AS_DESTINATION),
    asEntry(id, tables, AS_OUTPUT),
    similarTokens(run.labels[id]),
    note("This page searches the rows that the explorer holds. ", code("qkov query"),
      " searches them all."),
  ];
}
