// Relations: which heads map one word of a pair to the other.
"use strict";

const PAIRS_SHOWN = 6;
const VERDICTS = { "one way": "the direction", "both ways": "an association" };
const RELATION_TITLES = ["Right", "Turned round", "By chance", "It knows"];
const RELATION_NOTE =
  "A pair is right if reading its first word raises its second more than any other pair's. A " +
  "head that does as well with the pairs turned round knows only that the words belong together.";

function relationCells(head) {
  return [
    headLink(head.name),
    percent(head.accuracy),
    percent(head.reversed),
    percent(head.chance),
    VERDICTS[head.verdict] ?? `nothing clear${head.doubt ? `: ${head.doubt}` : ""}`,
  ];
}

async function relationsPage() {
  const relations = await load("relations");
  const cells = ({ relation, heads, pairs }) => {
    const best = heads.length ? relationCells(heads[0]) : ["Too few of its words are one token"];
    return [link({ relation }, relation), `${pairs.filter(({ used }) => used).length}`, ...best];
  };
  const list = relations.length
    ? table(["Relation", "Pairs", "Best head", ...RELATION_TITLES], relations.map(cells))
    : el("p", {}, "This run has no relations. Put a file in ", code("relations.path"), ".");
  return ["Relations", el("p", {}, RELATION_NOTE), list];
}

/** A word of several tokens links to the page that spells it. */
function wordLink(text) {
  const id = tokenId(text);
  return id === undefined ? link({ find: text }, visible(text)) : token(id);
}

/** `guesses` has each head's, by source. */
function pairCells({ source, out, used }, guesses) {
  const cell = (own) => [wordLink(own[source]), own[source] === out ? " ✓" : " ✗"];
  const cells = guesses.map((own) => (used ? cell(own) : "Left out"));
  return [wordLink(source), wordLink(out), ...cells];
}

/** The pairs that pass `isWanted`, of the relations whose best head passes `isHead`. */
function mappedPairs(relations, isHead, isWanted) {
  const rows = relations.flatMap(({ relation, heads: [best], pairs }) => {
    const right = pairs.filter((pair) => pair.used && pair.guess === pair.out && isWanted(pair));
    if (!best?.verdict || !isHead(best.name) || !right.length) return [];
    const shown = right.slice(0, PAIRS_SHOWN).map((pair) =>
      unbroken(wordLink(pair.source), " → ", wordLink(pair.out)));
    return [[link({ relation }, relation), headLink(best.name), el("span", { class: "entries" }, shown)]];
  });
  if (!rows.length) return null;
  return section("mapped", "Relations", table(["Relation", "Best head", "In its OV table"], rows));
}

async function relationPage(name) {
  const relations = await load("relations");
  const page = relations.find(({ relation }) => relation === name);
  if (!page) throw new Error(`This run has no relation called ${name}.`);
  const guessers = Object.keys(page.guesses).map((head) => linked(`${head}'s guess`));
  return [
    name,
    el("p", {}, RELATION_NOTE),
    page.heads.length && section("heads", "The best heads",
      table(["Head", ...RELATION_TITLES], page.heads.map(relationCells))),
    section("pairs", "The pairs",
      note("A pair is left out unless each word is one token."),
      paged(["First word", "Second word", ...guessers], page.pairs,
        (pair) => pairCells(pair, Object.values(page.guesses)))),
  ];
}
