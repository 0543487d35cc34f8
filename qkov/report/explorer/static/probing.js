// On a neuron's page, under `qkov serve`: any text, its triggers, its trace, and clamping it.
"use strict";

const TRIGGERS_SHOWN = 8;
const CLAMPED_TOKENS = 20;

function triggersBlock(name, tryText) {
  const box = loadingBox({ id: "triggers", "aria-live": "polite" });
  const cells = ({ text, tokens, activation, fires, origin }, place) => [
    origin === "tables"
      ? el("span", { class: "entries" }, tokens.map(tokenNamed))
      : button(`trigger-${place}`, () => tryText(text), { class: "token" }, visible(text)),
    number(activation),
    fires ? "fires" : "does not fire",
  ];
  const test = () => box.load(async (ask) => {
    const { rows } = await ask("triggers", { neuron: name });
    redraw(box, table(["Text", "Activation", "Verdict"], rows.slice(0, TRIGGERS_SHOWN).map(cells)),
      note("Each was put after five other passages. It fires if the median there is above 0.3, and ",
        "above all but one token in a hundred. Separate words are from its tables."));
  });
  return [el("div", { class: "controls" }, button("test-triggers", test, {}, "Test its triggers")), box];
}

function clampBlock(name, peak) {
  const box = loadingBox({ id: "written", "aria-live": "polite" });
  const amount = el("input", { id: "amount", type: "number", step: "any", value: number(peak, 1), required: "" });
  const form = el("form", { class: "controls" },
    field("On every token, clamp it to", amount), el("button", { id: "write" }, "Generate"));
  form.onsubmit = (event) => {
    event.preventDefault();
    const change = { [name]: `Set(${amount.value})` };
    const question = { text: inAddress("text"), tokens: CLAMPED_TOKENS, change };
    box.load(async (ask) => redraw(box, sideBySide(question.text, await writings(ask, question))));
  };
  return [form, box];
}

function neuronTests(name, facts) {
  const [, ids] = facts.passages[0];
  const strongest = ids.slice(0, STRONGEST_IN_PASSAGE + 1).filter((id) => id >= 0);
  const first = inAddress("text") || strongest.map((id) => run.labels[id]).join("");
  const text = el("textarea", { id: "typed", rows: 2, ...AS_TYPED }, first);
  const strip = loadingBox({ id: "activations" });
  const traced = loadingBox({ id: "trace" });
  const trace = (position) => {
    advance({ ...NO_CHOICE, at: position });
    showTraceAt(position);
  };
  const showTraceAt = (position) => {
    showTrace(traced, { text: inAddress("text"), target: `${name}@${position}` });
  };
  const show = () => strip.load(async (ask) => {
    traced.load(() => redraw(traced));
    const { tokens, activations } = await ask("activations", { neuron: name, text: text.value });
    const cell = (activation, position) =>
      button(`token-${position}`, () => trace(position), { style: tint(activation, Math.abs(facts.peak)) },
        code(visible(tokens[position])), el("small", {}, number(activation)));
    redraw(strip, el("div", { class: "strip" }, activations.map(cell)),
      note("Choose a token, to trace which word makes the neuron fire there."));
  });
  const showTyped = (how) => {
    advance({ ...NO_CHOICE, text: text.value, at: "" }, how);
    show();
  };
  afterTyping(text, () => showTyped({ typed: true }));
  const tryText = (trigger) => {
    text.value = `Here is a short test:${trigger}`;
    showTyped();
  };
  remember({ text: first });
  show();
  if (inAddress("at")) showTraceAt(inAddress("at"));
  return section("tests", "Try it",
    el("label", { for: "typed" }, "Any text"), text, strip, traced,
    clampBlock(name, facts.peak), triggersBlock(name, tryText));
}
