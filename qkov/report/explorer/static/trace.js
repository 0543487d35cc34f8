// A trace: the text shaded by each word's drop, the sentence, the figure, and then its tables.
"use strict";

const ANSWERS_SHOWN = 3;

const isTraced = (word, { start, end }) => start !== null && word.start < end && word.end > start;

/** With `chooseWord`, each word is a button. */
function shadedText({ summary, words }, { chooseWord }) {
  const shaded = (word) => {
    const rough = word.exact ? "" : "≈";
    const hasSpace = word.word.startsWith(" ") && word.word.trim();
    const text = visible(hasSpace ? word.word.slice(1) : word.word);
    const drop = word.drop === null ? "n/a" : `${rough}${number(word.drop, 1)}`;
    const children = [el("span", {}, text), el("small", {}, drop)];
    const isChosen = isTraced(word, summary);
    const look = {
      class: `word${hasSpace ? " spaced" : ""}${isChosen && !chooseWord ? " stands" : ""}`,
      style: tint(word.shade, 1),
      title: word.exact ? `Replaced by ${word.replacements.map(visible).join(" ")}` : "Not run",
    };
    if (!chooseWord) return el("span", look, children);
    const choose = (event) => chooseWord(word, event.shiftKey);
    return button(`word-${word.start}`, choose, { ...look, "aria-pressed": isChosen }, children);
  };
  const answers = summary.answer.slice(0, ANSWERS_SHOWN).map((text) => code(visible(text)));
  const more = summary.answer.length > ANSWERS_SHOWN && "…";
  return el("div", { id: "words" }, words.map(shaded),
    el("span", { class: "outcome" }, "→", summary.target ? linked(summary.target) : answers, more));
}

function dropsNote({ summary, estimates }, { chooseWord }) {
  const odds = summary.versus.length ? "the answer's lead" : "the answer's log-odds";
  return note("Under each word is its drop: the fall in ", summary.target ? "the activation" : odds,
    " when another word takes its place. ", estimates && `${estimates} `,
    chooseWord && "Choose a word to trace it, or with Shift a span.");
}

const storyOf = ({ sentence }) => sentence.map((part, n) => (n % 2 ? code(visible(part)) : linked(part)));

/** `make` is `el` or `svg`. */
function stepLink(make, { component, position, source }, child) {
  return partLink(component, { make, child, positions: { dest: position, source } });
}

function traceFigure({ figure, steps }) {
  const lettering = (shape) => {
    const step = steps.find(({ component, position }) =>
      component === shape.text && position === shape.position);
    const child = figureText(shape, shape.text);
    if (step) return stepLink(svg, step, child);
    return shape.bold && mlpPart(shape.text) ? partLink(shape.text, { make: svg, child }) : child;
  };
  return drawnFigure(figure, "The trace. The tables below give its steps.", lettering);
}

function stepsCard({ summary, steps }) {
  const shown = steps.filter((step) => step.in_trace || summary.verdict !== "carried");
  if (!shown.length) return null;
  const at = (position) => tokenNamed(summary.tokens[position]);
  const cells = (step) => [
    stepLink(el, step, step.component),
    at(step.position),
    unbroken(at(step.source), ` ${percent(step.attention)}`),
    signed(step.share),
    someTokens(step.raises),
  ];
  return section("trace-steps", "Steps",
    table(["Head", "Stands on", "Reads", "Share", "Raises"], shown.map(cells)),
    note("A share is the part of the word's drop that these heads lose without that one.",
      isLivePage() && " Choose a head to see where it looks, and why."));
}

function mlpsCard({ summary, mattering }) {
  if (!mattering.length) return null;
  const cells = (row) => [
    linked(row.component),
    tokenNamed(summary.tokens[row.position]),
    signed(row.share),
    row.activation === null ? "" : `${number(row.activation)}, against ${number(row.replaced_activation)}`,
    respondsTo(row),
  ];
  return section("trace-mlps", "MLPs and neurons",
    table(["Part", "On", "Share", "Activation", "Responds to"], mattering.map(cells)),
    note("A share is lost when that part alone is taken from the run of a replacement."));
}

function replacementsNote({ summary }) {
  if (!summary.replacements.length) return null;
  const heldOut = summary.held_out && ` The first ${summary.held_out} were held out, and give every share.`;
  return el("p", { id: "replacements", class: "note" }, "In the place of ", code(visible(summary.word)), ": ",
    summary.replacements.map((text) => [el("span", { class: "token" }, visible(text)), " "]), heldOut);
}

/** `options` has the live page's `chooseWord` and `form`. There, the detail opens on request. */
function traceBlocks(trace, options = {}) {
  const tables = [stepsCard(trace), mlpsCard(trace)].filter(Boolean);
  const detail = [replacementsNote(trace), options.form, tables.length && el("div", { class: "beside" }, tables)];
  return [
    shadedText(trace, options),
    el("p", { id: "story" }, storyOf(trace)),
    dropsNote(trace, options),
    !trace.summary.verdict && el("p", { id: "searching", class: "note" }, "Finding the heads that carry it…"),
    trace.figure && traceFigure(trace),
    options.form ? disclosure("trace", "The trace's steps, and your own replacements", detail) : detail,
  ];
}
