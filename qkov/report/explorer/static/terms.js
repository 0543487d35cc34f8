// The words that pages use, each with its meaning and the field's name for it.
"use strict";

// Each has the forms in which it is written, its meaning, and the field's name.
const TERMS = {
  push: ["push(?:es)?", "What a part writes straight onto the answer's logit. Later layers may undo it, or stand in for it.", "direct logit attribution"],
  effect: ["effects?", "What changes once the later layers have run: on a text, when a part is set to its mean, and in a task, when it is taken from the other run.", "mean ablation, or activation patching"],
  drop: ["drops?", "How far the answer's log-odds fall when the model's own choice of another word takes this one's place.", "resample ablation of the input"],
  trace: ["traces?|traced", "The word that a prediction rests on, and the few heads that carry it there, tested by a run in which they alone do.", "circuit"],
  lead: ["leads? by|lead", "How far the answer's logit is above that of the wrong answer.", "logit difference"],
  logit: ["logits?", "A token's score, before the softmax makes probabilities of all the scores.", "logit"],
  contrast: ["contrasts?", "A second text, nearly the same, after which the answer should change.", "corrupted prompt"],
  gap: ["gap", "How much further the right answer leads after a task's texts than after their contrasts. Shares are of this.", "clean less corrupted logit difference"],
  kept: ["kept|keeps", "The share of the gap that returns when the model reads the contrast, and only the graph's edges carry the text.", "faithfulness"],
  miss: ["miss(?:es)?", "How far a row's lead in the graph is from the whole model's, on average, as a share of the gap. 0 is best.", "mean absolute error"],
  edge: ["edges?", "One part's output, as one later input reads it.", "edge"],
  "resting token": ["resting tokens?", "A token on which idle heads park their attention, such as the first. It says nothing of the text.", "attention sink"],
  "by distance": ["by distance", "What those tokens would get if the head went by how far back a token is, and by nothing else.", "positional baseline"],
  "row trust": ["row trust", "The correlation of a word's OV row with the logits' real change, when the head is made to read that word. Three words are tried.", "direct against total effect"],
  trust: ["trust", "The correlation of what a table predicts with what the model really does, on other text. From 0.5 a table is shown as holding.", "held-out correlation"],
  description: ["description", "Look-up tables that were fitted to stand in for a head.", "fitted surrogate"],
  "OV table": ["OV (?:table|row|circuit)s?", "From the weights: how far reading each token moves each output's logit.", "OV circuit"],
  "QK table": ["QK tables?", "From the weights: how much a head on each token attends to each earlier one.", "QK circuit"],
  "skip-trigram": ["skip-trigrams?", "A head stands on one token, reads an earlier one, and raises a third.", "skip-trigram"],
  query: ["query|queries", "What a head looks for, from the token that it stands on. It is matched with each earlier token's key.", "query"],
  "copy score": ["copy score", "+1 if a head raises the tokens that it reads, and -1 if it lowers them.", "OV eigenvalue positivity"],
  "stopped early": ["stopped early", "What the model would predict if the layers after this one were skipped.", "logit lens"],
  "switch off": ["switch(?:ed)? off", "The part's output is multiplied by 0, and every later layer runs again.", "zero ablation"],
};
const ANY_TERM = new RegExp(Object.values(TERMS).map(([forms]) => `\\b(${forms})\\b`).join("|"), "i");
const PROSE = "p, th, h2";
const NOT_PROSE = "a, button, code, q, .token, .quoted, [role=alert], #notes"; // controls, and users' own words

const termIn = (match) => Object.keys(TERMS)[match.slice(1).findIndex(Boolean)];

function meaningOf(name) {
  const [, meaning, inTheField] = TERMS[name];
  return [el("strong", {}, name), `: ${meaning} `,
    inTheField !== name && ["In the field: ", el("em", {}, inTheField), "."]];
}

function termButton(name, written) {
  const made = el("button", { type: "button", class: "term", "data-term": name }, written);
  made.onclick = () => {
    const box = document.querySelector("#meaning");
    box.replaceChildren(el("span", {}, meaningOf(name)));
    box.showPopover();
  };
  return made;
}

/** Makes each term's first use in `box` a button, which shows its meaning. */
function explainTerms(box) {
  const explained = new Set([...box.querySelectorAll(".term")].map((one) => one.dataset.term));
  const walker = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
  for (let node = walker.nextNode(); node; node = walker.nextNode()) {
    const { parentElement } = node;
    const match = parentElement.closest(PROSE) && !parentElement.closest(NOT_PROSE) &&
      ANY_TERM.exec(node.data);
    if (!match) continue;
    const written = node.splitText(match.index);
    written.splitText(match[0].length);
    walker.currentNode = written;
    if (explained.has(termIn(match))) continue;
    explained.add(termIn(match));
    walker.currentNode = termButton(termIn(match), match[0]);
    written.replaceWith(walker.currentNode);
  }
}
