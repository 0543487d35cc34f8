// One token, across the heads.
"use strict";

const [MOST_SIMILAR, FIRST_HEADS] = [24, 6];

function similarTokens(text) {
  const wanted = text.trim().toLowerCase() || text;
  const ids = [...run.labels.keys()]
    .filter((id) => run.labels[id] !== text && run.labels[id].toLowerCase().includes(wanted))
    .sort((a, b) => run.labels[a].length - run.labels[b].length);
  return ids.length && section("similar", "Tokens spelt like it",
    tokenList(ids.slice(0, MOST_SIMILAR)));
}

function headCell(head, text) {
  return [link({ head: head.name, q: text }, head.name), el("small", { class: "below wide-only" }, linked(head.sentence))];
}

/** A head can write strongly in a table and not on text, or write only for later layers. */
const weighed = (score, trust, head) => Math.abs(score) * Math.max(0, trust) * (head.direct_share ?? 1);
const strongestFirst = (items) => items.sort((a, b) => b.weight - a.weight);

/** A head's rows by source: its table's, and those for the user's tokens. */
const rowsOf = (page) => new Map([...page.examples, ...(page.rows ?? [])].map((row) => [row[0], row]));

function asSource(id, pages, own) {
  const held = run.heads.flatMap((head, n) => {
    const row = rowsOf(pages[n]).get(id);
    return row ? [{ head, row }] : [];
  });
  const weigh = (found) => strongestFirst(found.map((one) => ({ ...one, weight: weighed(one.row[2][1][0], one.head.ov_trust, one.head) })));
  const others = weigh(held.filter(({ head }) => !own.some((one) => one.head === head)));
  const cells = ({ head, row }) => [headCell(head, run.labels[id]), entries(row[1]), entries(row[2])];
  return [section("source", "When a head reads it",
    note(`These ${counted(own.length, "head")} write most for it.`), numbersNote(run.tokens.ranking),
    paged(["Head", ...CIRCUITS], weigh(own), cells)),
  others.length && section("others", "In other heads", paged(["Head", ...CIRCUITS], others, cells, 3))];
}

function asEntry(id, pages, side, kind, title) {
  const found = run.heads.flatMap((head, n) => {
    if (kind === "output" && pages[n].lowered.length) return []; // its top outputs are noise
    const hits = [...rowsOf(pages[n]).values()].filter((row) => row[side][0].includes(id))
      .map((row) => ({ source: row[0], weight: row[side][1][row[side][0].indexOf(id)] }));
    const best = strongestFirst(hits).slice(0, 10);
    const trust = side === 1 ? (run.tables.ranking === "fitted" ? head.trust : head.qk_trust) : head.ov_trust;
    return best.length ? [{ head, best, weight: weighed(best[0].weight, trust, head) }] : [];
  });
  const cells = ({ head, best }) => [headCell(head, run.labels[id]),
    entries([best.map((hit) => hit.source), best.map((hit) => hit.weight)])];
  return found.length && section(kind, `As ${side === 1 ? "a" : "an"} ${kind}`,
    paged(["Head", title], strongestFirst(found), cells, FIRST_HEADS));
}

async function tokenPage(typed) {
  const text = tokenId(typed) === undefined ? unmarked(typed) : typed;
  const id = tokenId(text);
  if (id === undefined) return /^\d+$/.test(text) && run.labels[+text] ? tokenPage(run.labels[+text]) : findPage(text);
  const [own, bigrams, ...pages] = await Promise.all([tokenRows(id), ...["bigrams", ...run.heads.map((head) => head.name)].map(load)]);
  const direct = !run.mlps && bigrams.find(([source]) => source === id);
  const twin = tokenId(text.startsWith(" ") ? text.slice(1) : ` ${text}`);
  const numbered = /^ ?\d+$/.test(text) && +text < run.labels.length;
  return [visible(text),
    note(`Token ${id}. `, twin !== undefined && [text.startsWith(" ") ? "With no space before it, " : "In mid-sentence, ",
      "the model sees another token: ", token(twin), ". "], numbered && [`The token whose id is ${+text} is `, token(+text), "."]),
    direct && section("direct", "Raises by the direct path", withArrows(entries(direct[1]))),
    run.layers && asSource(id, pages, own),
    asEntry(id, pages, 1, "destination", "Sources that it looks at (QK)"),
    asEntry(id, pages, 2, "output", "Sources that raise it (OV)"),
    similarTokens(text),
    note("This page searches the rows that the explorer holds. ", code("qkov query"), " searches them all.")];
}
