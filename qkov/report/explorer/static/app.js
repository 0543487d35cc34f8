// Draws the page that the address names. A page is a list: its title, and then its blocks.
"use strict";

const searchForm = document.querySelector("#go");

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
  if (received.has("single")) return singleFilePage(received.get("single"));
  if (place.has("mlp")) return mlpOrNeuronPage(place);
  if (place.has("live") || !run.pages) return livePage();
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

async function show() {
  pageLife.abort();
  const { signal } = (pageLife = new AbortController());
  main.setAttribute("aria-busy", true);
  const errorPage = (error) => ["Nothing to show", warning(error.message)];
  const [title, ...blocks] = await pageAt(currentPlace()).catch(errorPage);
  if (signal.aborted) return; // the reader moved on while this page was loading
  const heading = el("h1", { tabindex: -1 }, title);
  main.replaceChildren(el("article", {}, heading, blocks));
  explainTerms(main);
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
addEventListener("scrollend", keepPlace, { capture: true });
addEventListener("hashchange", show);
show();
