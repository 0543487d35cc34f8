// Draws the page that the address names. A page is a list: its title, and then its blocks.
"use strict";

const main = document.querySelector("main");
const searchForm = document.querySelector("#go");
let latestVisit = 0;

async function loadOverview() {
  if (!run) {
    const [overview, live] = await Promise.all([load("overview"), load("live")]);
    run ??= { ...overview, live };
  }
  document.querySelector("#model").textContent = run.model;
  document.querySelector("#legend").textContent = run.legend;
  for (const item of document.querySelectorAll(".of-heads")) item.hidden = !run.layers;
  document.querySelector("#to-neurons").hidden = !run.mlps;
  for (const item of document.querySelectorAll("header nav, #go, #keys")) item.hidden = !run.pages;
}

async function pageAt(place) {
  await loadOverview();
  const query = place.get("q") ?? "";
  if (received.has("single")) return singlePage(received.get("single"), place.get("head") ?? "");
  if (place.has("mlp")) return mlpOrNeuronPage(place);
  if (place.has("live") || !run.pages) return livePage(place);
  if (place.has("prompt")) return promptPage(place.get("prompt"), place.get("head") ?? "");
  if (place.has("head")) return headPage(place.get("head"), query);
  if (place.has("token")) {
    const id = tokenId(place.get("token")) ?? writtenId(place.get("token"));
    if (id !== undefined) return tokenPage(id);
    // Anything but a token's exact text or its id is read as a search would read it.
    return pageAt(new URLSearchParams(placeFor(place.get("token"))));
  }
  if (place.has("find")) return findPage(place.get("find"));
  if (place.has("task")) return taskPage(place.get("task"), place.get("site"), place.get("node"));
  if (place.has("relation")) return relationPage(place.get("relation"));
  if (place.has("prompts")) return promptsPage();
  if (place.has("tasks")) return tasksPage();
  if (place.has("relations")) return relationsPage();
  if (place.has("bigrams") || !run.layers) return bigramsPage(query);
  return mapPage(place.get("by"));
}

const controls = () => [...main.querySelectorAll("a, button, input, select")];
const pagers = () => [...main.querySelectorAll("[data-shown]")];

/** Stores the reader's place in the history: the scroll, the focus and how much is shown. */
function keepPlace() {
  const isLoading = main.getAttribute("aria-busy") === "true";
  if (isLoading || main.dataset.address !== location.hash) return;
  const focus = controls().indexOf(document.activeElement);
  const shown = pagers().map((pager) => Number(pager.dataset.shown));
  history.replaceState({ top: scrollY, focus, shown }, "");
}

/** Goes back to the stored place or, on a first visit, to where the link points. */
function restorePlace(heading) {
  const { top = 0, focus = -1, shown = [] } = history.state ?? {};
  pagers().forEach((pager, n) => {
    if (shown[n]) pager.showRows(shown[n]);
  });
  const focused = controls()[focus] ?? heading;
  focused.focus({ preventScroll: true });
  scrollTo(0, top);
  if (!history.state) main.querySelector("[data-landing]")?.scrollIntoView();
}

async function show() {
  const visit = ++latestVisit;
  main.setAttribute("aria-busy", true);
  const errorPage = (error) => ["Nothing to show", warning(error.message)];
  const [title, ...blocks] = await pageAt(currentPlace()).catch(errorPage);
  if (visit !== latestVisit) return; // the reader moved on while this page was loading
  const heading = el("h1", { tabindex: -1 }, title);
  main.replaceChildren(el("article", {}, heading, blocks));
  document.title = `${title} · ${run?.model ?? "qkov"}`;
  restorePlace(heading);
  main.dataset.address = location.hash;
  main.setAttribute("aria-busy", false);
}

/** To the next head, or with -1 the one before: in the page's menu if it has one. */
function stepHead(step) {
  const menu = document.querySelector("select#head");
  if (menu) {
    menu.selectedIndex = (menu.selectedIndex + step + menu.length) % menu.length;
    menu.onchange();
  } else {
    document.querySelector(`a[rel=${step < 0 ? "prev" : "next"}]`)?.click();
  }
}

function focusSearch() {
  const input = document.querySelector("#filter") ?? searchForm.elements.text;
  input.focus();
}

const KEYS = { "/": focusSearch, "[": () => stepHead(-1), "]": () => stepHead(1) };

function onKey(event) {
  const isShortcut = event.metaKey || (event.ctrlKey && !event.altKey); // AltGr is Ctrl with Alt
  const action = KEYS[event.key];
  if (!action || isShortcut || event.target.matches("input, textarea")) return;
  event.preventDefault();
  action();
}

function onSearch(event) {
  event.preventDefault();
  const text = searchForm.elements.text.value;
  if (!text || !run) return;
  keepPlace();
  location.hash = address(placeFor(text));
  searchForm.reset();
}

history.scrollRestoration = "manual";
searchForm.addEventListener("submit", onSearch);
addEventListener("keydown", onKey);
addEventListener("click", keepPlace);
addEventListener("scrollend", keepPlace);
addEventListener("hashchange", show);
show();
