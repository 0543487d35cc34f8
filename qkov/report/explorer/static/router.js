// Addresses and the history. Every view has an address, and Back returns to the reader's place in it.
"use strict";

// A place, such as { head: "L9H9" }, names a view. Its address is the part of a link after "#".
const address = (place) => `#${new URLSearchParams(place)}`;
const currentPlace = () => new URLSearchParams(location.hash.slice(1));
const inAddress = (key) => currentPlace().get(key) ?? "";
const main = document.querySelector("main");
let pageLife = new AbortController(); // which ends when another page is asked for

/** The current place with these values. An empty one is taken out, but for the live page's text. */
function placeWith(values) {
  const place = currentPlace();
  for (const [key, value] of Object.entries(values)) {
    if (value === "" && key !== "live") place.delete(key);
    else place.set(key, value);
  }
  return place;
}

/** Puts values in the address, for a view that the page has drawn itself. */
function remember(values) {
  history.replaceState(history.state, "", address(placeWith(values)));
  main.dataset.address = location.hash;
}

/** Does so as a new step, which Back undoes. Steps that are `typed` one after another count as one. */
function advance(values, { typed = false } = {}) {
  const isNew = address(placeWith(values)) !== address(currentPlace());
  if (isNew && !(typed && history.state?.typed)) {
    keepPlace();
    history.pushState(history.state, "");
  }
  history.replaceState({ ...history.state, typed }, "");
  remember(values);
}

const controls = () => [...main.querySelectorAll("a, button, input, select, summary, textarea")];
const pagers = () => [...main.querySelectorAll("[data-shown]")];
const sidewaysScrolls = (box) => [...box.querySelectorAll(".scroll")].map((one) => one.scrollLeft);

/** A figure that has not been scrolled opens at its end, where the answer is. */
function scrollSideways(box, lefts) {
  box.querySelectorAll(".scroll").forEach((one, n) => {
    one.scrollLeft = lefts[n] ?? (one.id === "figure" ? one.scrollWidth : 0);
  });
}

/** Stores the reader's place in the history: the scrolls, the focus and how much is shown. */
function keepPlace() {
  const isLoading = main.getAttribute("aria-busy") === "true";
  if (isLoading || main.dataset.address !== location.hash) return;
  const focus = controls().indexOf(document.activeElement);
  const shown = pagers().map((pager) => Number(pager.dataset.shown));
  const lefts = sidewaysScrolls(main);
  history.replaceState({ ...history.state, top: scrollY, lefts, focus, shown }, "");
}

/** Goes back to the stored place or, on a first visit, to where the link points. */
function restorePlace(heading) {
  const { top, lefts = [], focus = -1, shown = [] } = history.state ?? {};
  pagers().forEach((pager, n) => {
    if (shown[n]) pager.showRows(shown[n]);
  });
  const focused = controls()[focus] ?? heading;
  focused.focus({ preventScroll: true });
  scrollSideways(main, lefts);
  scrollTo(0, top ?? 0);
  if (top === undefined) main.querySelector("[data-landing]")?.scrollIntoView();
}

/** Whether a click is one that the page may handle itself, and not one for a new tab. */
const isPlainClick = (event) => !(event.ctrlKey || event.metaKey || event.shiftKey);
