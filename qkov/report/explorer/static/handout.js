// The file of `qkov explain --html`: one explanation, or several under an index.
"use strict";

function handoutIndex({ title, pages }) {
  const entry = ({ summary, trace }, n) => el("li", {},
    el("blockquote", {}, link({ text: n + 1 }, summary.shown.text), " → ", code(visible(summary.answer)),
      el("small", {}, ` ${probability(summary.probability)}`)),
    trace && note(storyOf(trace)));
  return [
    title || counted(pages.length, "prediction"),
    el("p", {}, `What ${run.model} predicts after each text, and what that rests on. Choose one for the evidence.`),
    el("ol", { id: "index" }, pages.map(entry)),
  ];
}

function singleFilePage(file) {
  const { title, pages } = file;
  const place = pages.length === 1 ? 1 : Number(inAddress("text"));
  const page = pages[place - 1];
  if (!page) return handoutIndex(file);
  const changes = Object.entries(page.change).map((pair) => pair.join("="));
  const neighbour = (to, rel, text) => pages[to - 1] && el("a", { rel, href: address({ text: to }) }, text);
  return [
    pages.length > 1 ? `Text ${place} of ${pages.length}` : title || "One prediction",
    pages.length > 1 && el("nav", { class: "steps", "aria-label": "Other texts" },
      neighbour(place - 1, "prev", "← Previous"), link({}, "Index"), neighbour(place + 1, "next", "Next →")),
    el("blockquote", {}, page.summary.shown.text),
    page.notes.map((text) => warning(text)),
    changes.length && warning(`The model was changed: ${changes.join(", ")}.`),
    explanation(page, { head: findHead(inAddress("head")) }),
  ];
}
