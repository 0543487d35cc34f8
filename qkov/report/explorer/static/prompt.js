// The prompts, and one prompt's tokens coloured by attention and by push.
"use strict";

const COMPONENTS = { head: "All heads", mlp: "All MLPs", direct: "Direct path", bias: "Biases" };
// A page has tokens, attention and pushes for the text, and for the contrast if there is one.
const PARTS = {
  text: { title: "On the text", idPrefix: "", other: "contrast" },
  contrast: { title: "On the contrast", idPrefix: "contrast-", other: "text" },
};

function promptTable() {
  const cells = (prompt) => [
    link({ prompt: prompt.prompt }, prompt.shown.prompt),
    prompt.shown.text,
    code(visible(prompt.answer)),
    unbroken(probability(prompt.probability)),
  ];
  return table(["Prompt", "Text", "Answer", "Probability"], run.prompts.map(cells));
}

function promptsPage() {
  if (run.prompts.length) return ["Prompts", promptTable()];
  return [
    "Prompts",
    el("p", {}, "This run has no prompts. Add some under ", code("prompts"), " in params.yaml."),
  ];
}

function sharedAtStart(ids, other) {
  const firstDifference = ids.findIndex((id, position) => id !== other[position]);
  return firstDifference < 0 ? ids.length : firstDifference;
}

/** Tests a position for lying between what `ids` shares with `other` at the start and the end. */
function differsFrom(ids, other) {
  if (!other) return () => false;
  const start = sharedAtStart(ids, other);
  const end = ids.length - sharedAtStart(ids.toReversed(), other.toReversed());
  return (position) => position >= start && position < end;
}

/** Of a grid of heads by positions. */
function sumOverHeads(grid) {
  return grid[0].map((_, position) => sum(grid.map((ofHead) => ofHead[position])));
}

/** For one head, or with none given, the mean attention and the summed push of them all. */
function strips(page, part, head, largestPush) {
  const { title, idPrefix, other } = PARTS[part];
  const ids = page.tokens[part];
  const isChanged = differsFrom(ids, page.tokens[other]);
  const strip = (values, format, largest) => {
    const cells = ids.map((id, position) => {
      const value = values[position];
      const look = { style: tint(value, largest), class: isChanged(position) ? "changed" : "" };
      return el("span", look, token(id), el("small", {}, format(value)));
    });
    return withArrows(el("div", { class: "strip" }, cells));
  };
  const index = run.heads.indexOf(head);
  const attention = head
    ? page[part].attention[index]
    : sumOverHeads(page[part].attention).map((total) => total / run.heads.length);
  const pushes = head ? page[part].push[index] : sumOverHeads(page[part].push);
  return section(part, title,
    el("div", { id: `${idPrefix}attention` },
      el("h3", {}, `Attention from the last token${head ? "" : ", mean of the heads"}`),
      strip(attention, number, 1)),
    el("div", { id: `${idPrefix}push` },
      el("h3", {}, `Push through each token, ${signed(sum(pushes))} in all`),
      strip(pushes, signed, largestPush)));
}

/** Each head's whole push. A plain click calls `choose`, and the page stays where it is. */
function pushGrid(totals, largestPush, placeOf, choose) {
  return headGrid((head) => {
    const total = totals[run.heads.indexOf(head)];
    const cell = el("a", {
      href: address(placeOf(head.name)),
      style: tint(total, largestPush),
      "aria-label": `${head.name}: ${signed(total)}`,
    }, signed(total));
    cell.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      choose(head);
    };
    return cell;
  });
}

function pushesByHead(prompt, page, firstHead) {
  const parts = Object.keys(PARTS).filter((part) => page[part]);
  const totals = page.text.push.map(sum);
  const inStrips = parts.flatMap((part) => [...page[part].push, sumOverHeads(page[part].push)]);
  const largestPush = largestSize([totals, ...inStrips].flat());
  const placeOf = (head) => (head ? { prompt, head } : { prompt });
  const grid = pushGrid(totals, largestPush, placeOf, (head) => {
    const menu = chosenStrips.querySelector("select");
    menu.value = head.name;
    menu.onchange();
  });
  const draw = (name) => {
    const head = findHead(name);
    grid.querySelectorAll("a").forEach((cell, index) => {
      cell.setAttribute("aria-current", run.heads[index] === head);
    });
    const caption = head ? linked(namedSentence(head)) : "Choose a head to see it alone.";
    return [
      el("p", { class: "note two-lines" }, caption),
      ...parts.map((part) => strips(page, part, head, largestPush)),
    ];
  };
  const choices = [["", "All heads"], ...run.heads.map((head) => [head.name, head.name])];
  const chosenStrips =
    switchable({ id: "head", title: "Show", choices, first: firstHead?.name, placeOf, draw });
  return section("heads", "Each head's push",
    note(`Blue raises the answer and orange lowers it. Full colour is ${number(largestPush)} for `,
      "every push on this page, and 1 for attention.",
      page.contrast && " Outlined tokens differ between the text and the contrast."),
    el("div", { class: "beside" }, grid, chosenStrips));
}

/** The head that pushes the answer most, if any raises it. */
function leadingPush(page) {
  const totals = page.text.push.map(sum);
  const leader = indexOfLargest(totals);
  if (leader < 0 || totals[leader] <= 0) return null;
  const source = page.tokens.text[indexOfLargest(page.text.push[leader])];
  return [
    headLink(run.heads[leader].name),
    ` pushes it most (${signed(totals[leader])}), chiefly by reading `, token(source), ".",
  ];
}

function finding(prompt, page) {
  const afterContrast = prompt.contrast && [
    ", and after ", el("q", {}, prompt.shown.contrast),
    `, ${probability(prompt.contrast_probability)}`,
  ];
  return el("p", { id: "sentence" },
    "The model gives ", code(visible(prompt.answer)),
    ` a probability of ${probability(prompt.probability)}`, afterContrast, ". ",
    leadingPush(page));
}

function probabilitiesCard(prompt, page) {
  const { answer, versus } = page.tokens;
  const fact = (what, ids, value) => [[what, " ", ids.map(token)], probability(value)];
  const hasSeveralTokens = answer.length > 1 || versus?.length > 1;
  return section("answer", "Probabilities",
    facts([
      fact("Answer", answer, prompt.probability),
      versus && fact("Versus", versus, prompt.versus_probability),
      fact("Top guess", [tokenId(prompt.top_token)], prompt.top_probability),
    ]),
    hasSeveralTokens && note("For several tokens, the probability is the product of theirs, and ",
      "the pushes are for the first."),
    prompt.retokenized && note("As one text, prompt and answer would be cut into other tokens."));
}

function totalsCard(prompt, page) {
  const { answer, versus } = page.tokens;
  const firstToken = (ids) => code(visible(run.labels[ids[0]]));
  const present = Object.entries(COMPONENTS).filter(([kind]) => kind in page.totals);
  return section("totals", "Where the logit comes from",
    facts(present.map(([kind, title]) => [title, signed(page.totals[kind])])),
    note("A push is what one part writes straight onto the logit of ", firstToken(answer),
      versus && [", less that of ", firstToken(versus)],
      `. Together they make ${signed(prompt.explained)}.`));
}

async function promptPage(name, headName) {
  const index = run.prompts.findIndex(({ prompt }) => prompt === name);
  if (index < 0) throw new Error(`This run has no prompt called ${name}.`);
  const head = findHead(headName);
  if (headName && !head) throw noSuchHead(headName);
  const prompt = run.prompts[index];
  const page = await load(`prompt-${index}`);
  return [
    prompt.shown.prompt,
    el("blockquote", {}, prompt.shown.text),
    finding(prompt, page),
    el("div", { class: "cards" }, probabilitiesCard(prompt, page), totalsCard(prompt, page)),
    run.layers && pushesByHead(name, page, head),
  ];
}
