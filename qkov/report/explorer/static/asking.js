// Asking the server of `qkov serve`, so that only the newest question's answer is ever shown.
"use strict";

const STOPPED = "The server does not answer. Start it again with qkov serve, and press Run.";

async function ask(route, question, signal) {
  const headers = { "Content-Type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(question), signal };
  const response = await fetch(`api/${route}`, request).catch(() => {
    signal.throwIfAborted();
    throw new Error(STOPPED);
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** A control that is drawn again keeps the focus, by its id. */
function redraw(box, ...children) {
  const focused = box.contains(document.activeElement) && document.activeElement.id;
  box.replaceChildren();
  fill(box, {}, children);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** A box with `load(work)`, which first calls off any earlier work.
 *
 * `work` is given its own `ask`, which never returns once it has been called off.
 */
function loadingBox(attributes) {
  const box = el("div", { "aria-busy": false, ...attributes });
  let newest;
  box.load = async (work) => {
    newest?.abort();
    const { signal } = (newest = new AbortController());
    const askUnlessLate = async (route, question) => {
      const answer = await ask(route, question, signal);
      signal.throwIfAborted();
      return answer;
    };
    box.setAttribute("aria-busy", true);
    try {
      await work(askUnlessLate);
    } catch (error) {
      if (!signal.aborted) redraw(box, el("div", { role: "alert" }, warning(error.message)));
    }
    if (!signal.aborted) box.setAttribute("aria-busy", false);
  };
  return box;
}

function button(id, action, attributes, ...children) {
  const made = el("button", { id, type: "button", ...attributes }, children);
  made.onclick = action;
  return made;
}

const field = (title, control) => el("label", {}, title, " ", control);

function menuOf(id, choices, chosen, action) {
  const menu = el("select", { id }, choices.map(([value, name]) => el("option", { value }, name)));
  menu.value = chosen;
  menu.onchange = () => action(menu.value);
  return menu;
}
