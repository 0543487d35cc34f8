// Relations: which heads map one word of a pair to the other.
"use strict";

const VERDICTS = { "one way": "the direction", "both ways": "an association" };
const RELATION_NOTE = "A pair is right if reading its first word raises its second more than any other pair's. A head " +
  "that does as well with the pairs turned round knows only that the words belong together.";
const RELATION_TITLES = ["Right", "Turned round", "By chance", "It knows"];
const relationCells = (head) => [headLink(head.name), ...[head.accuracy, head.reversed, head.chance].map(percent),
  VERDICTS[head.verdict] ?? "nothing clear"];

async function relationsPage() {
  const relations = await load("relations");
  const cells = ({ relation, heads }) =>
    [link({ relation }, relation), ...(heads.length ? relationCells(heads[0]) : ["Too few of its words are one token"])];
  return ["Relations", el("p", {}, RELATION_NOTE),
    relations.length ? table(["Relation", "Best head", ...RELATION_TITLES], relations.map(cells))
      : el("p", {}, "This run has no relations. Put a file in ", code("relations.path"), ".")];
}

async function relationPage(name) {
  const found = (await load("relations")).find((one) => one.relation === name);
  if (!found) throw new Error(`This run has no relation called ${name}.`);
  const word = (text) => (tokenId(text) === undefined ? link({ find: text }, visible(text)) : token(tokenId(text)));
  const pair = (one) => [word(one.source), word(one.out), one.used ? [word(one.guess), one.guess === one.out ? " ✓" : " ✗"] : "Left out"];
  return [name, el("p", {}, RELATION_NOTE),
    found.heads.length && section("heads", "The best heads", table(["Head", ...RELATION_TITLES], found.heads.map(relationCells))),
    section("pairs", "The pairs", note("A pair is left out unless each word is one token."),
      paged(["First word", "Second word", "The best head's guess"], found.pairs, pair))];
}
