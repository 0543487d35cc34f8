// From what a reader types to a page, or to the reason why there is none.
"use strict";

const HEAD_NAME = /^L?\d+H\d+$/i; // not 9.9, which may be meant as a number
const ID_PREFIX = /^\s*(#|id ?)(?=\d+\s*$)/i; // as in #5 and id 5
const DIGITS = /^ *\d+ *$/;
const QUOTED = /^\s*["'“‘`](.+)["'”’`]\s*$/su;
const WORD_START = /^[\p{L}\p{N}]/u;
const LONGEST_TOKEN = 40; // in characters, of those that `spelling` tries

/** The number that the text is, if that is a token's id. */
function writtenId(text) {
  return DIGITS.test(text) && Number(text) < run.labels.length ? Number(text) : undefined;
}

/** A word stands after a space far more often than not, so that token is tried first. */
function forms(text) {
  return WORD_START.test(text) ? [` ${text.trimEnd()}`, text] : [text];
}

/** Text is text first. A head written as 1.5, or an id with no # before it, is only offered. */
function placeFor(typed) {
  const text = unmarked(typed);
  const unquoted = text.replace(QUOTED, "$1");
  const head = HEAD_NAME.test(unquoted.trim()) && findHead(unquoted);
  if (head) return { head: head.name };
  if (mlpPart(unquoted)) return { mlp: mlpPart(unquoted).name };
  const byText = [...forms(text), ...forms(unquoted)].find((form) => tokenId(form) !== undefined);
  const byId = ID_PREFIX.test(text) ? run.labels[writtenId(text.replace(ID_PREFIX, ""))] : undefined;
  const match = byId ?? byText;
  if (match !== undefined) return { token: match };
  const task = named(run.tasks, unquoted);
  return task === undefined ? { find: unquoted } : { task };
}

/** In any case, and with spaces for its hyphens. */
function named(names, text) {
  const loose = (name) => name.trim().toLowerCase().replace(/[\s_-]+/g, " ");
  return names.find((name) => name === text) ?? names.find((name) => loose(name) === loose(text));
}

/** Of a role, so that "suppressors" and "suppressing heads" are alike. */
const stem = (text) => text.trim().toLowerCase().replace(/(ing|ion|[eo]r)?s?( heads?)?$/, "");

/** What else the text may mean. */
function offers(text) {
  const task = named(run.tasks, text);
  const relation = named(run.relations, text);
  const prompt = named(run.prompts.map((one) => one.prompt), text);
  const term = named(Object.keys(TERMS), text);
  const rolesOf = ({ role, also }) => [role, ...(also ? also.split(", ") : [])].map(stem);
  const withRole = run.heads.filter((head) => named(rolesOf(head), stem(text)));
  const head = findHead(text);
  const id = writtenId(text);
  const sentences = [
    task && ["There is also a task called ", link({ task }, task), ". "],
    relation && ["There is a relation called ", link({ relation }, relation), ". "],
    prompt && ["There is a prompt called ", link({ prompt }, prompt), ". "],
    term && [meaningOf(term), " "],
    withRole.length && ["Heads with that role: ", linked(withRole.map(({ name }) => name).join(", ")), ". "],
    head && ["There is also the head ", headLink(head.name), ". "],
    id !== undefined && [`The token whose id is ${id} is `, token(id), "."],
  ].filter(Boolean);
  return sentences.length ? el("p", { id: "offer" }, sentences) : null;
}

/** The longest token that fits, again and again. The model's own cuts may differ a little.
 *
 * A character that is no token gives undefined.
 */
function spelling(text) {
  const characters = Array.from(text);
  const idOfFirst = (length) => tokenId(characters.slice(0, length).join(""));
  const ids = [];
  while (characters.length) {
    let length = Math.min(characters.length, LONGEST_TOKEN);
    while (length > 1 && idOfFirst(length) === undefined) length--;
    ids.push(idOfFirst(length));
    characters.splice(0, length);
  }
  return ids;
}

function findPage(text) {
  if (HEAD_NAME.test(text.trim())) throw noSuchHead(text.trim());
  const pieces = spelling(WORD_START.test(text) ? ` ${text}` : text);
  const known = pieces.filter((id) => id !== undefined);
  const looksLikeId = DIGITS.test(text.replace(ID_PREFIX, ""));
  return [
    visible(text),
    offers(text),
    warning("This is not one token in this model.",
      looksLikeId && writtenId(text) === undefined && ` Nor is it a token's id: those end at ${run.labels.length - 1}.`,
      known.length < pieces.length && " Some of its characters are read only as separate bytes."),
    known.length && section("pieces", "Tokens that spell it", tokenList(known)),
    similarTokens(text),
  ];
}
