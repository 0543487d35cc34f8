// The live page: any text, explained by the model that `qkov serve` runs. All that it shows is in its address.
"use strict";

const TEXTS_TO_TRY = [
  "When John and Mary went to the shops, John gave the bag to",
  "She grew up in Moscow and still speaks",
  "The nurse said that",
];
const QUESTIONS_TO_TRY = ["My sister moved to Lisbon. Where does she live now?", "What colour is a ripe lemon?"];
const GUESSES_SHOWN = 5;
const BRIEF_WAIT = 30; // in milliseconds, which is enough for answers that are remembered
// What belongs to one text. `held` is an answer that was clicked, or kept for a change to be seen.
const NEW_TEXT = { ...NO_POSITIONS, ...NO_CHOICE, held: "" };

const isChat = () => Boolean(inAddress("chat"));
const textsToTry = () => (isChat() ? QUESTIONS_TO_TRY : TEXTS_TO_TRY);
const marked = (text) => text.replaceAll(" ", "␣").replaceAll("\n", "↵");

/** The text, or the chat with this start of a reply, and the changes. */
function liveQuestion(reply = inAddress("reply")) {
  const said = { system: inAddress("system"), user: inAddress("live"), assistant: reply };
  const messages = Object.entries(said).filter(([, content]) => content);
  const text = isChat() ? messages.map(([role, content]) => ({ role, content })) : said.user;
  return { text, change: changesToAsk() };
}

/** A control for one of the address's values. What is typed in it stays until that value changes. */
function boundControl(control, key, shown = (text) => text) {
  control.follow = () => {
    if (control.dataset.value === inAddress(key)) return;
    control.dataset.value = inAddress(key);
    if (shown(unmarked(control.value)) !== shown(inAddress(key))) control.value = shown(inAddress(key));
  };
  return control;
}

function askingForm(live) {
  const text = boundControl(el("textarea", { id: "typed", rows: 2, "aria-label": "Text", ...AS_TYPED }), "live");
  const input = (id, placeholder, shown) =>
    boundControl(el("input", { id, placeholder, size: 14, ...AS_TYPED }), id.replace("-start", ""), shown);
  const answer = input("answer", "the likeliest", marked);
  const versus = input("versus", "nothing", marked);
  const reply = input("reply-start", "nothing");
  const system = input("system", "the model's own");
  const ofChat = [field("Its reply begins", reply), field("System message", system)];
  const chat = el("input", { id: "chat", type: "checkbox" });
  const toTry = el("div", { id: "try", class: "controls" });

  const submit = (how) => {
    cancel();
    const isSameText = text.value === inAddress("live");
    const start = isSameText || reply.value !== inAddress("reply") ? reply.value : "";
    const typed = { live: text.value, reply: start, system: system.value };
    const isSame = Object.entries(typed).every(([key, value]) => value === inAddress(key));
    const tokens = { answer: unmarked(answer.value), versus: unmarked(versus.value) };
    live.run({ ...(!isSame && NEW_TEXT), ...typed, ...tokens }, how);
  };
  const cancel = afterTyping(text, () => submit({ typed: true }));
  const form = el("form", { id: "ask" }, text,
    el("div", { class: "controls" }, el("button", { id: "go-live" }, "Run"),
      run.live.has_chat && el("label", {}, chat, " As a chat"), toTry));
  const options = el("form", { class: "controls" },
    field("Explain", answer), field("Versus", versus), ofChat, el("button", { id: "choose" }, "Run"));
  form.onsubmit = options.onsubmit = (event) => {
    event.preventDefault();
    answers.clear();
    submit();
  };
  text.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) form.onsubmit(event);
  };
  const tryText = (one) => live.run({ ...NEW_TEXT, live: one, reply: "", answer: "", versus: "" });
  chat.onchange = () => {
    const [first] = chat.checked ? QUESTIONS_TO_TRY : TEXTS_TO_TRY;
    const kept = textsToTry().includes(text.value) ? first : text.value;
    live.run({ ...NEW_TEXT, live: kept, reply: "", chat: chat.checked ? 1 : "" });
  };
  const follow = () => {
    for (const control of [text, answer, versus, reply, system]) control.follow();
    for (const label of ofChat) label.hidden = !isChat();
    chat.checked = isChat();
    const others = textsToTry().filter((one) => one !== inAddress("live"));
    redraw(toTry, el("small", {}, "Try"), others.map((one, n) =>
      button(`try-${n}`, () => tryText(one), { class: "small" }, one)));
  };
  return { form, options, follow };
}

/** A click on the rival turns the two round. */
function answerButton(live, list, text, ...more) {
  const versus = text === inAddress("versus") ? live.explained : inAddress("versus");
  const choose = () => live.run({ answer: "", held: text, versus });
  const look = { class: "token", "aria-pressed": text === live.explained };
  return button(`${list}-${text}`, choose, look, visible(text), more);
}

function answerBlocks(live, page) {
  const guess = (row) => answerButton(live, "answer", row.token, el("small", {}, ` ${percent(row.probability)}`));
  return [
    el("p", { id: "sentence" }, probabilityFinding(page)),
    el("div", { id: "guesses", class: "entries" }, page.predictions.slice(0, GUESSES_SHOWN).map(guess)),
    el("div", { id: "notes", role: "status" }, page.notes.map((text) => warning(text))),
  ];
}

/** A changed part keeps the row that it had in the `last` page, and so does an effect that is awaited. */
function withRowsKept(page, last) {
  if (last?.summary.text !== page.summary.text) return page;
  const changed = new Map(page.parts.changed.map((row) => [row.component, row]));
  const parts = { ...page.parts };
  if (!parts.needed.length) parts.needed = last.parts.needed.map((row) => ({ ...row, effect: null }));
  for (const list of ["pushing", "needed", "heads", "neurons"]) {
    last.parts[list].forEach((before, place) => {
      const { component } = before;
      if (!changesIn().has(component)) return;
      const { push, effect, exact } = changed.get(component) ?? { push: 0, effect: null };
      const others = parts[list].filter((row) => row.component !== component);
      parts[list] = others.toSpliced(place, 0, { ...before, push, effect, exact });
    });
  }
  return { ...page, parts };
}

function drawParts(live, found) {
  const page = (live.lastPage = withRowsKept(found, live.lastPage));
  const options = {
    head: findHead(inAddress("head")),
    partControl: (part, list) => partSwitch(live, part, list),
    answerCell: (text) => answerButton(live, "guess", text),
    onHead: () => showAttention(live),
  };
  redraw(live.parts,
    el("p", { id: "cut", class: "entries" }, withTemplateFolded(page.tokens.text.map(tokenNamed), page.template)),
    el("p", {}, partsFinding(page)),
    partBlocks(page, options));
}

/** The answer comes first, then the trace, and then the effects. After a change, the effects do not wait. */
function showExplanation(live) {
  const { results, traced, parts, attention } = live;
  for (const box of [traced, attention]) box.load(() => {});
  return results.load(async (ask) => {
    if (!inAddress("live")) {
      for (const box of [traced, parts, attention]) redraw(box);
      return redraw(results, note("Type some text."));
    }
    for (const box of [results, traced, parts]) box.classList.add("outdated");
    let question, quick;
    try {
      const answer = inAddress("answer") || inAddress("held");
      question = { ...liveQuestion(), answer, versus: inAddress("versus") };
      quick = await ask("explain", question);
    } catch (error) {
      if (error.name !== "AbortError") drawChanges(live, error.message);
      throw error;
    }
    live.explained = quick.summary.answer;
    redraw(results, answerBlocks(live, quick));
    drawChanges(live, beforeAndAfter(quick));
    drawParts(live, quick);
    for (const box of [results, parts]) box.classList.remove("outdated");
    const effects = async () => drawParts(live, await ask("effects", question));
    const trace = () => showTrace(traced, question);
    for (const step of changesIn().size ? [effects, trace] : [trace, effects]) await step();
  });
}

/** A head's name, or a step of the trace, opens that head's attention on this page. */
function openInPlace(live, event) {
  const values = event.target.closest("a[data-opens]")?.dataset.opens;
  if (!values || !isPlainClick(event)) return;
  event.preventDefault();
  advance(JSON.parse(values));
  const menu = live.parts.querySelector("select#head");
  menu.value = inAddress("head");
  live.attention.dataset.wanted = "";
  menu.onchange();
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

async function livePage() {
  if (!run.live) return howToServe();
  if (!inAddress("live")) remember({ live: textsToTry()[0] });
  const live = {
    results: loadingBox({ id: "results" }),
    traced: loadingBox({ id: "trace" }),
    parts: el("div", { id: "detail" }),
    attention: loadingBox({ id: "attention-of-head", tabindex: -1 }),
    changes: el("div", { id: "changes" }),
    /** Puts values in the address, and runs the model on it. */
    run(values, how) {
      advance(values, how);
      refresh();
    },
  };
  const { form, options, follow } = askingForm(live);
  const reply = replyBox(live);
  const written = writer(live);
  function refresh() {
    follow();
    drawChanges(live, "Running…");
    return Promise.all([reply.refresh(), showExplanation(live), written.refresh()]);
  }
  const page = el("div", { id: "live" },
    el("p", {}, "Type a text, to see what the model predicts next, and why."),
    form, reply, live.results, live.traced,
    disclosure("answer", "Explain another answer", options),
    run.layers && disclosure("change", "Change the model", changeForm(live)),
    disclosure("parts", "Every part's push and effect", live.parts),
    live.attention, written, live.changes);
  page.onclick = (event) => openInPlace(live, event);
  await Promise.race([refresh(), new Promise((resolve) => setTimeout(resolve, BRIEF_WAIT))]);
  return ["Live", page];
}
