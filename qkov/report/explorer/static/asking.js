// Asking the server of `qkov serve`, so that only the newest question's answer is ever shown.
"use strict";

const STOPPED = "The server does not answer. Start it again with qkov serve, and press Run.";
const MOST_REMEMBERED = 40;
const answers = new Map(); // the latest, by question, so that Back need not wait for them

async function ask(route, question, signal) {
  const body = JSON.stringify(question);
  const key = route + body;
  if (!answers.has(key)) {
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body, signal };
    const response = await fetch(`api/${route}`, request).catch(() => {
      signal.throwIfAborted();
      throw new Error(STOPPED);
    });
    if (!response.ok) throw new Error(await response.text());
    answers.set(key, await response.json());
    if (answers.size > MOST_REMEMBERED) answers.delete(answers.keys().next().value);
  }
  signal.throwIfAborted();
  return structuredClone(answers.get(key));
}

/** A box with `load(work)`, which first calls off any earlier work.
 *
 * `work` is given its own `ask`, which never returns once it has been called off. An error is shown
 * above the last results, which stay.
 */
function loadingBox(attributes) {
  const box = el("div", { "aria-busy": false, ...attributes });
  let newest;
  box.load = async (work) => {
    newest?.abort();
    newest = new AbortController();
    const signal = AbortSignal.any([newest.signal, pageLife.signal]);
    box.querySelector(":scope > [role=alert]")?.remove();
    box.setAttribute("aria-busy", true);
    try {
      await work((route, question) => ask(route, question, signal));
    } catch (error) {
      if (!signal.aborted) box.prepend(el("div", { role: "alert" }, warning(error.message)));
    }
    if (!signal.aborted) box.setAttribute("aria-busy", false);
  };
  return box;
}

const field = (title, control) => el("label", {}, title, " ", control);

function menuOf(id, choices, chosen, action) {
  const menu = el("select", { id }, choices.map(([value, name]) => el("option", { value }, name)));
  menu.value = chosen;
  menu.onchange = () => action(menu.value);
  return menu;
}

const AS_TYPED = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
const PAUSE = 300; // in milliseconds, after the last key

/** Calls `action` once the typing in a control pauses. It gives a function that calls that off. */
function afterTyping(control, action) {
  let timer;
  const cancel = () => clearTimeout(timer);
  control.oninput = () => {
    cancel();
    timer = setTimeout(() => control.isConnected && action(), PAUSE);
  };
  return cancel;
}
