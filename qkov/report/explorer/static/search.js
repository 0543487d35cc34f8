// From what a reader types to a page, or to the reason why there is none.
"use strict";

const HEAD_NAME = /^L?\d+[H.]\d+$/i;

/** A word stands after a space far more often than not, so that token is tried first. */
function placeFor(typed) {
  const head = findHead(typed);
  if (head) return { head: head.name };
  const text = unmarked(typed);
  const bare = text.replace(/^\s*["'“‘`](.+)["'”’`]\s*$/su, "$1");
  const forms = (word) => (/^[\p{L}\p{N}]/u.test(word) ? [` ${word.trimEnd()}`, word] : [word]);
  const [, id] = /^(?:#|id ?)(\d+)$/i.exec(text.trim()) ?? [];
  const choices = [run.labels[id], ...forms(text), ...forms(bare), run.labels[text.trim().match(/^\d+$/)]];
  const found = choices.find((choice) => tokenId(choice) !== undefined);
  return found === undefined ? { find: bare } : { token: found };
}

/** The longest token that fits, again and again. The model's own cuts may differ a little. */
function spelling(text) {
  const ids = [];
  let rest = Array.from(text);
  while (rest.length) {
    let length = Math.min(rest.length, 40);
    while (length > 1 && tokenId(rest.slice(0, length).join("")) === undefined) length--;
    ids.push(tokenId(rest.slice(0, length).join("")));
    rest = rest.slice(length);
  }
  return ids;
}

function findPage(text) {
  const trimmed = text.trim();
  if (HEAD_NAME.test(trimmed) && /h/i.test(trimmed)) throw noSuchHead(trimmed);
  const ids = spelling(/^[\p{L}\p{N}]/u.test(text) ? ` ${text}` : text);
  const known = ids.filter((id) => id !== undefined);
  return [visible(text),
    warning("This is not one token in this model.",
      /^(#|id ?)?\d+$/i.test(trimmed) && ` Nor is it a token's id: those end at ${run.labels.length - 1}.`,
      known.length < ids.length && " Some of its characters are read only as separate bytes."),
    known.length && section("pieces", "Tokens that spell it", tokenList(known)),
    similarTokens(text)];
}
