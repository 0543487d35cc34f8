// One token, across the heads.
"use strict";

const MOST_SIMILAR = 40;

function similarTokens(text) {
  const wanted = text.trim().toLowerCase() || text;
  const ids = [...run.labels.keys()]
    .filter((id) => run.labels[id] !== text && run.labels[id].toLowerCase().includes(wanted))
    .sort((a, b) => run.labels[a].length - run.labels[b].length);
  return ids.length && section("similar", "Tokens spelt like it",
    withArrows(el("div", { class: "entries" }, ids.slice(0, MOST_SIMILAR).map(token))));
}

function headCell(head, text) {
  const trust = `trust: QK ${number(head.qk_trust)}, OV ${number(head.ov_trust)}`;
  const { letter, style } = roleLook(head.role);
  return [link({ head: head.name, q: text }, head.name), " ",
    letter && el("span", { class: "swatch", style, title: head.role }, letter),
    el("small", { class: "below" }, trust)];
}

/** Scores are weighed by trust, since a head can write strongly in a table and not on text. */
const weighed = (score, trust) => score * Math.max(0, trust);
const strongestFirst = (items) => items.sort((a, b) => b.weight - a.weight);

function asSource(id, pages) {
  const found = run.heads.flatMap((head, n) => {
    const row = [...(pages[n].rows ?? []), ...pages[n].examples].find(([source]) => source === id);
    return row ? [{ head, row, weight: weighed(row[2][1][0], head.ov_trust) }] : [];
  });
  const cells = ({ head, row }) => [headCell(head, run.labels[id]), entries(row[1]), entries(row[2])];
  return section("source", "As a source",
    note(`The explorer holds its row in ${found.length} of ${counted(run.heads.length, "head")}. `,
      found.length > 1 && "Those that write most strongly come first, weighed by OV trust. ",
      found.length < run.heads.length && ["Add it to ", code("examples.tokens"), " to see them all."]),
    paged(["Head", ...CIRCUITS], strongestFirst(found), cells));
}

function asEntry(id, pages, side, kind, title) {
  const found = run.heads.flatMap((head, n) => {
    const rows = new Map([...pages[n].examples, ...(pages[n].rows ?? [])].map((row) => [row[0], row]));
    const hits = [...rows.values()].filter((row) => row[side][0].includes(id))
      .map((row) => ({ source: row[0], weight: row[side][1][row[side][0].indexOf(id)] }));
    const best = strongestFirst(hits).slice(0, 10);
    const trust = side === 1 ? head.qk_trust : head.ov_trust;
    return best.length ? [{ head, best, weight: weighed(best[0].weight, trust) }] : [];
  });
  const cells = ({ head, best }) => [headCell(head, run.labels[id]),
    entries([best.map((hit) => hit.source), best.map((hit) => hit.weight)])];
  return found.length && section(kind, `As ${side === 1 ? "a" : "an"} ${kind}`,
    paged(["Head", title], strongestFirst(found), cells));
}

async function tokenPage(typed) {
  const text = run.labels.includes(typed) ? typed : unmarked(typed);
  const id = run.labels.indexOf(text);
  if (id < 0) {
    return [visible(text), el("p", { class: "warning" },
      "This is not one token in this model. A leading space matters."), similarTokens(text)];
  }
  const [bigrams, ...pages] = await Promise.all(["bigrams", ...run.heads.map((head) => head.name)].map(load));
  const direct = bigrams.find(([source]) => source === id);
  return [visible(text),
    note(`Token ${id}. This page searches only the rows that the explorer holds, which may be fewer `,
      "than the Parquet's. ", code("qkov query"), " searches the whole vocabulary.",
      run.tables.ranking !== "raw" && [" QK rows that come from ", code("examples.tokens"),
        " are ranked by ", code("raw"), ", and the others by ", code(run.tables.ranking), "."]),
    similarTokens(text),
    direct && section("direct", "Raises by the direct path", withArrows(entries(direct[1]))),
    run.layers && asSource(id, pages),
    asEntry(id, pages, 1, "destination", "Sources that it looks at (QK)"),
    asEntry(id, pages, 2, "output", "Sources that raise it (OV)")];
}
