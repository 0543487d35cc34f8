// The live page: any text, explained by the model that `qkov serve` runs.
"use strict";

const FIRST_TEXT = "When John and Mary went to the shops, John gave the bag to";
const PAUSE = 300; // in milliseconds, after the last key
const AS_TYPED = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
const NO_POSITIONS = { dest: "", source: "", against: "" };

/** All that the page shows is in its address. `refresh` is called when the model must run again. */
function liveState(place, refresh) {
  const values = Object.fromEntries(place);
  const state = {
    get: (key) => String(values[key] ?? ""),
    placeWith(more) {
      const pairs = Object.entries({ ...values, ...more });
      return pairs.filter(([key, value]) => key === "live" || value !== "");
    },
    set(more) {
      Object.assign(values, more);
      const isStillHere = currentPlace().get("mlp") === place.get("mlp") &&
        (place.has("mlp") || currentPlace().has("live") || !run.pages);
      if (isStillHere) remember(state.placeWith({}));
    },
    run(more) {
      state.set(more);
      refresh();
    },
    question: () => ({ text: state.get("live"), change: changesToAsk(state) }),
  };
  return state;
}

function textForm(state) {
  const text = el("textarea", { id: "typed", rows: 2, ...AS_TYPED }, state.get("live"));
  const tokenInput = (id, placeholder) => el("input", { id, placeholder, size: 12, ...AS_TYPED });
  const answer = tokenInput("answer", "the likeliest");
  const versus = tokenInput("versus", "nothing");
  const form = el("form", { id: "ask" },
    el("label", { for: "typed" }, `Text, of up to ${counted(run.live.most_tokens, "token")}`),
    text,
    el("div", { class: "controls" },
      field("Explain", answer), field("Versus", versus), el("button", { id: "go-live" }, "Run")));
  let timer;
  const submit = (event) => {
    event?.preventDefault();
    clearTimeout(timer);
    const positions = text.value === state.get("live") ? {} : { ...NO_POSITIONS, ...NO_CHOICE };
    const tokens = { answer: unmarked(answer.value), versus: unmarked(versus.value) };
    if (form.isConnected) state.run({ live: text.value, ...tokens, ...positions });
  };
  form.onsubmit = submit;
  text.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(submit, PAUSE);
  };
  text.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
  };
  form.showTokens = () => {
    answer.value = state.get("answer").replaceAll(" ", "␣").replaceAll("\n", "↵");
    versus.value = state.get("versus").replaceAll(" ", "␣").replaceAll("\n", "↵");
  };
  return form;
}

function writer(state) {
  const written = loadingBox({ id: "written", "aria-live": "polite" });
  const numberInput = (id, first, limits) =>
    el("input", { id, type: "number", value: state.get(id) || first, required: "", ...limits });
  const count = numberInput("generate", 20, { min: 1, max: run.live.most_generated });
  const temperature = numberInput("temperature", 0, { min: 0, max: 5, step: 0.1 });
  const form = el("form", { class: "controls" },
    field("Tokens", count), field("Temperature", temperature), el("button", { id: "write" }, "Generate"));
  const block = section("writer", "What it would write", form, written);
  block.refresh = () => written.load(async (ask) => {
    if (!state.get("generate")) return;
    const question = state.question();
    const settings = { tokens: state.get("generate"), temperature: state.get("temperature") || 0 };
    const { text } = await ask("generate", { ...question, ...settings });
    redraw(written, el("blockquote", {}, question.text, el("strong", {}, text)));
  });
  form.onsubmit = (event) => {
    event.preventDefault();
    state.set({ generate: count.value, temperature: temperature.value });
    block.refresh();
  };
  return block;
}

function openStep(attention, state, step) {
  state.set(stepValues(step));
  const menu = document.querySelector("select#head");
  menu.value = step.component;
  menu.onchange();
  attention.scrollIntoView();
  attention.focus({ preventScroll: true });
}

/** Predictions, pushes and attention are ready first, then the trace, and then the effects. */
function showExplanation({ traced, results, attention }, state) {
  const options = {
    placeOf: (head) => state.placeWith({ head }),
    partControl: (part, list) => partSwitch(state, part, list),
    answerCell: (text) => {
      const look = { class: "token", "aria-pressed": text === state.explained };
      return button(`answer-${text}`, () => state.run({ answer: text }), look, visible(text));
    },
    onHead: (head) => {
      state.set({ head: head?.name ?? "" });
      showAttention(attention, state, head);
    },
  };
  attention.load(() => {});
  traced.load(() => {});
  const clear = () => [attention, traced].forEach((box) => redraw(box));
  results.load(async (ask) => {
    results.classList.add("outdated");
    traced.classList.add("outdated");
    const question = { ...state.question(), answer: state.get("answer"), versus: state.get("versus") };
    if (!question.text) {
      clear();
      return redraw(results, note("Type some text."));
    }
    const quick = await ask("explain", question).catch((error) => {
      if (error.message !== STOPPED && error.name !== "AbortError") clear();
      throw error;
    });
    state.explained = quick.summary.answer;
    redraw(results,
      el("h2", {}, "The parts"),
      el("p", { id: "cut", class: "entries" }, quick.tokens.text.map(tokenNamed)),
      el("div", { id: "notes", role: "status" }, quick.notes.map((text) => warning(text))),
      explanation(quick, { ...options, head: findHead(state.get("head")) }));
    results.classList.remove("outdated");
    await showTrace(traced, state, question, (step) => openStep(attention, state, step));
    const whole = await ask("effects", question);
    results.querySelector("#sentence").replaceWith(finding(whole));
    redraw(results.querySelector("#parts"), [...strongParts(whole, options).children]);
  });
}

function howToServe() {
  return [
    "Live",
    el("p", {}, "These pages are files, and run no model. To type any text, switch parts off and see ",
      "why a head looks where it does, run this in the project's folder:"),
    el("pre", {}, code("qkov serve")),
    el("p", {}, "With no project, ", code("qkov serve --model gpt2"), " does the same."),
  ];
}

function livePage(place) {
  if (!run.live) return howToServe();
  const state = liveState(place, refresh);
  if (!state.get("live")) state.set({ live: FIRST_TEXT });
  const form = textForm(state);
  const chips = el("div", { id: "changes", class: "controls" });
  const results = loadingBox({ id: "results" });
  const traced = loadingBox({ id: "trace" });
  const attention = loadingBox({ id: "attention-of-head", tabindex: -1 });
  const written = writer(state);
  function refresh() {
    form.showTokens();
    redraw(chips, changeChips(state));
    showExplanation({ traced, results, attention }, state);
    written.refresh();
  }
  refresh();
  return ["Live", form, run.layers && changeForm(state), chips, traced, results, attention, written];
}
