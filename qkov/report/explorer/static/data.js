// Loads the files in data/ on demand. Each of them calls `receive`.
"use strict";

const received = new Map();
const requested = new Map();
let run; // data/overview.js, which is there before any page is drawn

function receive(name, value) {
  received.set(name, value);
}

/** Promises what data/NAME.js holds. A file is asked for once, unless that fails. */
async function load(name) {
  if (received.has(name)) return received.get(name);
  const request = (resolve, reject) => {
    const script = document.createElement("script");
    script.src = `data/${name}.js`;
    script.onload = script.onerror = () => {
      if (received.has(name)) return resolve(received.get(name));
      requested.delete(name);
      reject(new Error(`data/${name}.js could not be read. Copy the explorer's whole folder, ` +
        "or run dvc repro."));
    };
    document.head.append(script);
  };
  if (!requested.has(name)) requested.set(name, new Promise(request));
  return requested.get(name);
}

/** Reads L9H9, l9h9 or 9.9. Gives undefined if the model has no such head. */
function findHead(text) {
  const [, layer, head] = /^L?(\d+)[H.](\d+)$/i.exec(text.trim()) ?? [];
  return run.heads.find((known) => known.layer === Number(layer) && known.head === Number(head));
}

function noSuchHead(name) {
  const known = run.layers
    ? `Its heads go from L0H0 to ${run.heads.at(-1).name}.`
    : "It has no layers.";
  return new Error(`This model has no head ${name}. ${known}`);
}

/** The trust in a head's destinations, under the ranking that the tables were made with. */
function destinationTrust(head) {
  return run.tables.ranking === "fitted" ? head.trust : head.qk_trust;
}

/** Gives undefined for text that is not exactly one token. */
function tokenId(text) {
  run.ids ??= new Map(run.labels.map((label, id) => [label, id]));
  return run.ids.get(text);
}

/** A token's rows in the few heads that write most for it. */
async function tokenRows(id) {
  const shard = await load(`tokens-${Math.floor(id / run.shard)}`);
  const inHeads = shard[id % run.shard];
  return inHeads.map(([headNumber, qk, ov]) => ({ head: run.heads[headNumber], row: [id, qk, ov] }));
}

/** A head's rows by source: its table's, those for the user's tokens, and then any others. */
function rowsBySource(page, others = []) {
  const rows = new Map();
  for (const row of [...(page.rows ?? []), ...page.examples, ...others]) {
    const [source] = row;
    if (!rows.has(source)) rows.set(source, row);
  }
  const lowered = [...page.lowered, ...others.filter(([, , outputs]) => isLowered(outputs))];
  for (const row of lowered) rows.set(row[0], row); // which say more than what it raises
  return rows;
}

/** Text with its spaces and unprintable characters marked, as in the report. */
function visible(text) {
  return Array.from(text, (character) => run.marks[character] ?? character).join("");
}

/** Undoes the commonest marks, so that a token can be typed as it is shown. */
function unmarked(text) {
  return text.replaceAll("␣", " ").replaceAll("↵", "\n").replaceAll("⇥", "\t");
}
