// On the live page: asking for a trace, and choosing its word and its replacements.
"use strict";

const NO_CHOICE = { word: "", contrast: "" };

function choiceForm(choose) {
  const input = (id, placeholder) => el("input", { id, placeholder, value: inAddress(id), ...AS_TYPED });
  const word = input("word", "the strongest");
  const contrast = input("contrast", "such as Paris, Rome");
  const form = el("form", { class: "controls" },
    field("Word or span", word), field("Your replacements", contrast),
    el("button", { id: "retrace" }, "Trace"));
  form.onsubmit = (event) => {
    event.preventDefault();
    choose({ word: unmarked(word.value), contrast: contrast.value });
  };
  return form;
}

/** The words come first, and the heads when they are found. It promises the end of both. */
function showTrace(box, question) {
  const choose = (values) => {
    advance(values);
    showTrace(box, question);
  };
  const draw = (trace, problem) => {
    const { start, end } = trace.summary;
    const chooseWord = (word, extend) => {
      const [from, to] = extend && start !== null ? [start, end] : [word.start, word.end];
      choose({ ...NO_CHOICE, word: `@${Math.min(from, word.start)}:${Math.max(to, word.end)}` });
    };
    redraw(box, traceBlocks(trace, { chooseWord, form: choiceForm(choose) }));
    if (problem) box.querySelector("#searching").replaceWith(el("div", { role: "alert" }, warning(problem)));
    box.classList.remove("outdated");
  };
  return box.load(async (ask) => {
    box.classList.add("outdated");
    const contrast = inAddress("contrast").split(",").map((text) => unmarked(text.trim())).filter(Boolean);
    const words = await ask("words", question);
    const [, start, end] = /^@(\d+):(\d+)$/.exec(inAddress("word")) ?? [];
    if (start) Object.assign(words.summary, { start: Number(start), end: Number(end) });
    draw(words);
    try {
      draw(await ask("trace", { ...question, word: inAddress("word"), contrast }));
    } catch (error) {
      if (error.name === "AbortError") throw error;
      draw(words, error.message); // so that the choice can be mended
    }
  });
}
