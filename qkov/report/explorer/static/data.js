// Loads the files in data/ on demand. Each of them calls `receive`.
"use strict";

const received = new Map();
const requested = new Map();
let run; // data/overview.js, which is there before any page is drawn

function receive(name, value) {
  received.set(name, value);
}

function load(name) {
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

/** Reads L9H9, l9h9 or 9.9. */
function findHead(text) {
  const [, layer, head] = /^L?(\d+)[H.](\d+)$/i.exec(text.trim()) ?? [];
  return run.heads.find((one) => one.layer === +layer && one.head === +head);
}

function noSuchHead(name) {
  const range = run.layers ? `Its heads go from L0H0 to ${run.heads.at(-1).name}.` : "It has no layers.";
  return new Error(`This model has no head ${name}. ${range}`);
}

function tokenId(text) {
  run.ids ??= new Map(run.labels.map((label, id) => [label, id]));
  return run.ids.get(text);
}

/** A token's rows in the few heads that write most for it. */
async function tokenRows(id) {
  const shard = await load(`tokens-${Math.floor(id / run.shard)}`);
  return shard[id % run.shard].map(([n, ...sides]) => ({ head: run.heads[n], row: [id, ...sides] }));
}

/** Text with its spaces and unprintable characters marked, as in the report. */
function visible(text) {
  return Array.from(text, (character) => run.marks[character] ?? character).join("");
}

/** Undoes the commonest marks, so that a token can be typed as it is shown. */
function unmarked(text) {
  return text.replaceAll("␣", " ").replaceAll("↵", "\n").replaceAll("⇥", "\t");
}
