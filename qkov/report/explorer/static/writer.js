// What the model would write. With a change, the unchanged model's text stands beside it.
"use strict";

const REPLY_TOKENS = 40;

/** Promises each text's title, whether it is the one that was asked for, and what was written. */
async function writings(ask, question) {
  const asked = await ask("generate", question);
  if (!Object.keys(question.change).length) return [{ isAsked: true, ...asked }];
  const usual = await ask("generate", { ...question, change: {} });
  return [{ title: "Changed", isAsked: true, ...asked }, { title: "Unchanged", ...usual }];
}

/** `start` is the text that they follow. `draw` makes the elements for one of them. */
function sideBySide(start, written, draw = ({ text }) => text) {
  const one = (writing) => el("div", {}, writing.title && el("h3", {}, writing.title),
    el("blockquote", {}, start, el("strong", {}, draw(writing))));
  return el("div", { class: "writings" }, written.map(one));
}

/** Each token is a button, which is given the text before it and its own. */
function choosablePieces(name, pieces, choose, isChosen = () => false) {
  return pieces.map((piece, place) => {
    const before = pieces.slice(0, place).join("");
    const look = { class: "piece", "aria-pressed": isChosen(before) };
    return piece && button(`${name}-${place}`, () => choose(before, piece), look, piece);
  });
}

/** A chat's reply. It is written from its start, so it stays while its tokens are explained. */
function replyBox(live) {
  const box = loadingBox({ id: "reply", "aria-live": "polite" });
  const choose = (reply, held) => live.run({ ...NEW_TEXT, reply, held });
  box.refresh = () => box.load(async (ask) => {
    if (!isChat() || !inAddress("live")) return redraw(box);
    const question = { ...liveQuestion(""), tokens: REPLY_TOKENS };
    const draw = ({ isAsked, text, pieces }) =>
      (isAsked ? choosablePieces("reply", pieces, choose, (before) => before === inAddress("reply")) : text);
    redraw(box, sideBySide("", await writings(ask, question), draw),
      note("That is its reply. Choose any token of it to explain that one."));
  });
  return box;
}

function writer(live) {
  const written = loadingBox({ id: "written", "aria-live": "polite" });
  const numberInput = (id, first, limits) =>
    el("input", { id, type: "number", value: inAddress(id) || first, required: "", ...limits });
  const count = numberInput("generate", 20, { min: 1, max: run.live.most_generated });
  const temperature = numberInput("temperature", 0, { min: 0, max: 5, step: 0.1 });
  const form = el("form", { class: "controls" },
    field("Tokens", count), field("Temperature", temperature), el("button", { id: "write" }, "Generate"));
  const block = section("writer", "What it would write", form, written);
  block.refresh = () => written.load(async (ask) => {
    if (!inAddress("generate") || !inAddress("live")) return redraw(written);
    const settings = { tokens: inAddress("generate"), temperature: inAddress("temperature") || 0 };
    const continued = isChat() ? "reply" : "live";
    const start = inAddress(continued);
    const choose = (before, held) => {
      live.run({ ...NEW_TEXT, [continued]: start + before, held });
      scrollTo(0, 0);
    };
    const draw = ({ isAsked, text, pieces }) =>
      (isAsked ? choosablePieces("written", pieces, choose) : text);
    redraw(written, sideBySide(start, await writings(ask, { ...liveQuestion(), ...settings }), draw),
      note("Choose any token to explain it."));
  });
  form.onsubmit = (event) => {
    event.preventDefault();
    advance({ generate: count.value, temperature: temperature.value });
    block.refresh();
  };
  return block;
}
