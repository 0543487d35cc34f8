// Draws the page that the address names. A page is its title, then its blocks.
"use strict";

const main = document.querySelector("main");
const go = document.querySelector("#go");
let visits = 0;

async function pageAt(place) {
  run ??= await load("overview");
  document.querySelector("#model").textContent = run.model;
  document.querySelector("#legend").textContent = run.legend;
  document.querySelector("#to-heads").hidden = !run.layers;
  const query = place.get("q") ?? "";
  if (place.has("prompt")) return promptPage(place.get("prompt"), place.get("head") ?? "");
  if (place.has("head")) return headPage(place.get("head"), query);
  if (place.has("token")) return tokenPage(place.get("token"));
  if (place.has("prompts")) return promptsPage();
  return place.has("bigrams") || !run.layers ? bigramsPage(query) : mapPage();
}

async function show() {
  const visit = ++visits;
  main.setAttribute("aria-busy", true);
  const [title, ...blocks] = await pageAt(new URLSearchParams(location.hash.slice(1)))
    .catch((error) => ["Nothing to show", el("p", { class: "warning" }, error.message)]);
  if (visit !== visits) return; // the reader moved on while this page was loading
  const heading = el("h1", { tabindex: -1 }, title);
  main.replaceChildren(el("article", {}, heading, blocks));
  main.setAttribute("aria-busy", false);
  document.title = `${title} · ${run?.model ?? "qkov"}`;
  heading.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function stepHead(by) {
  const select = document.querySelector("select");
  if (!select) return document.querySelector(`a[rel=${by < 0 ? "prev" : "next"}]`)?.click();
  select.selectedIndex = (select.selectedIndex + by + select.length) % select.length;
  select.onchange();
}

go.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = go.elements.text.value;
  if (!text || !run) return;
  const head = findHead(text);
  location.hash = address(head ? { head: head.name } : { token: unmarked(text) });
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

addEventListener("hashchange", show);
show();
