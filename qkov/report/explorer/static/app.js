// Draws the page that the address names. A page is its title, then its blocks.
"use strict";

const main = document.querySelector("main");
const go = document.querySelector("#go");
let visits = 0;

async function pageAt(place) {
  run ??= await load("overview");
  document.querySelector("#model").textContent = run.model;
  document.querySelector("#legend").textContent = run.legend;
  document.querySelectorAll(".of-heads").forEach((item) => (item.hidden = !run.layers));
  const query = place.get("q") ?? "";
  if (place.has("prompt")) return promptPage(place.get("prompt"), place.get("head") ?? "");
  if (place.has("head")) return headPage(place.get("head"), query);
  if (place.has("token")) return tokenPage(place.get("token"));
  if (place.has("find")) return findPage(place.get("find"));
  if (place.has("task")) return taskPage(place.get("task"), place.get("site"));
  if (place.has("relation")) return relationPage(place.get("relation"));
  if (place.has("prompts")) return promptsPage();
  if (place.has("tasks")) return tasksPage();
  if (place.has("relations")) return relationsPage();
  return place.has("bigrams") || !run.layers ? bigramsPage(query) : mapPage(place.get("by"));
}

// Each entry in the history keeps the reader's place: the scroll, the focus and how much is shown.
const controls = () => [...main.querySelectorAll("a, button, input, select")];
const pagers = () => [...main.querySelectorAll("[data-shown]")];

function keepPlace() {
  if (main.getAttribute("aria-busy") === "true" || main.dataset.address !== location.hash) return;
  const shown = pagers().map((box) => +box.dataset.shown);
  history.replaceState({ top: scrollY, focus: controls().indexOf(document.activeElement), shown }, "");
}

function takePlace(heading) {
  const { top = 0, focus = -1, shown = [] } = history.state ?? {};
  pagers().forEach((box, n) => shown[n] && box.showRows(shown[n]));
  (controls()[focus] ?? heading).focus({ preventScroll: true });
  scrollTo(0, top);
  if (!history.state) main.querySelector("[data-landing]")?.scrollIntoView();
}

async function show() {
  const visit = ++visits;
  main.setAttribute("aria-busy", true);
  const [title, ...blocks] = await pageAt(new URLSearchParams(location.hash.slice(1)))
    .catch((error) => ["Nothing to show", warning(error.message)]);
  if (visit !== visits) return; // the reader moved on while this page was loading
  const heading = el("h1", { tabindex: -1 }, title);
  main.replaceChildren(el("article", {}, heading, blocks));
  document.title = `${title} · ${run?.model ?? "qkov"}`;
  takePlace(heading);
  main.dataset.address = location.hash;
  main.setAttribute("aria-busy", false);
}

function stepHead(by) {
  const select = document.querySelector("select#head");
  if (!select) return document.querySelector(`a[rel=${by < 0 ? "prev" : "next"}]`)?.click();
  select.selectedIndex = (select.selectedIndex + by + select.length) % select.length;
  select.onchange();
}

go.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = go.elements.text.value;
  if (!text || !run) return;
  keepPlace();
  location.hash = address(placeFor(text));
  go.reset();
});

addEventListener("keydown", (event) => {
  const shortcut = event.metaKey || (event.ctrlKey && !event.altKey); // AltGr is Ctrl with Alt
  if (shortcut || event.target.matches("input")) return;
  if (event.key === "/") (document.querySelector("#filter") ?? go.elements.text).focus();
  else if (event.key === "[" || event.key === "]") stepHead(event.key === "[" ? -1 : 1);
  else return;
  event.preventDefault();
});

history.scrollRestoration = "manual";
addEventListener("click", keepPlace);
addEventListener("scrollend", keepPlace);
addEventListener("hashchange", show);
show();
