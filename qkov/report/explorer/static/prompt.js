// The prompts, and one prompt's tokens coloured by attention and by push.
"use strict";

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

function sharedAtStart(tokens, other) {
  const firstDifference = tokens.findIndex((text, position) => text !== other[position]);
  return firstDifference < 0 ? tokens.length : firstDifference;
}

/** Tests a position for differing. In texts of two lengths, that is all between what they share. */
function differsFrom(tokens, other) {
  if (!other) return () => false;
  if (tokens.length === other.length) return (position) => tokens[position] !== other[position];
  const start = sharedAtStart(tokens, other);
  const end = tokens.length - sharedAtStart(tokens.toReversed(), other.toReversed());
  return (position) => position >= start && position < end;
}

/** Of a grid of heads by positions. */
function sumOverHeads(grid) {
  return grid[0].map((_, position) => sum(grid.map((ofHead) => ofHead[position])));
}

/** For one head, or with none given, the mean attention and the summed push of them all. */
function strips(page, part, head, largestPush) {
  const { title, idPrefix, other } = PARTS[part];
  const tokens = page.tokens[part];
  const isChanged = differsFrom(tokens, page.tokens[other]);
  const strip = (values, format, largest) => {
    const cells = tokens.map((text, position) => {
      const value = values[position];
      const look = { style: tint(value, largest), class: isChanged(position) ? "changed" : "" };
      return el("span", look, tokenNamed(text), el("small", {}, format(value)));
    });
    const template = tokens.length === page.tokens.text.length ? page.template : [];
    const total = (positions) => format(sum(positions.map((position) => values[position])));
    return withArrows(el("div", { class: "strip" }, withTemplateFolded(cells, template, total)));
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
function pushGrid(totals, choose) {
  const largestPush = largestSize(totals);
  return headGrid((head) => {
    const total = totals[run.heads.indexOf(head)];
    const cell = el("a", {
      id: `cell-${head.name}`,
      href: address(placeWith({ head: head.name })),
      style: tint(total, largestPush),
      "aria-label": `${head.name}: ${signed(total)}`,
    }, signed(total));
    cell.onclick = (event) => {
      if (!isPlainClick(event)) return;
      event.preventDefault();
      choose(head);
    };
    return cell;
  });
}

function pushesByHead(page, { head: firstHead, onHead }) {
  const parts = Object.keys(PARTS).filter((part) => page[part]);
  const totals = page.text.push.map(sum);
  const inStrips = parts.flatMap((part) => [...page[part].push, sumOverHeads(page[part].push)]);
  const largestPush = largestSize(inStrips.flat());
  const grid = pushGrid(totals, (head) => {
    const menu = chosenStrips.querySelector("select");
    menu.value = head.name;
    menu.onchange();
  });
  const draw = (name) => {
    const head = findHead(name);
    grid.querySelectorAll("a").forEach((cell, index) => {
      cell.setAttribute("aria-current", run.heads[index] === head);
    });
    onHead?.(head);
    const about = head?.sentence ? namedSentence(head) : head?.name;
    const caption = head ? linked(about) : "Choose a head to see it alone.";
    return [
      el("p", { class: "note two-lines" }, caption),
      ...parts.map((part) => strips(page, part, head, largestPush)),
    ];
  };
  const choices = [["", "All heads"], ...run.heads.map((head) => [head.name, head.name])];
  const chosenStrips =
    switchable({ id: "head", title: "Show", choices, first: firstHead?.name, draw });
  if (firstHead && !onHead) chosenStrips.dataset.landing = "";
  return section("heads", "Each head's push",
    note(`Blue raises the answer and orange lowers it. Full colour is ${largestPush.toPrecision(3)} for `,
      `a push through a token, ${number(largestSize(totals))} for a head, and 1 for attention.`,
      page.contrast && " Outlined tokens differ between the text and the contrast."),
    el("div", { class: "beside" }, grid, chosenStrips));
}

async function promptPage(name, headName) {
  const index = run.prompts.findIndex(({ prompt }) => prompt === name);
  if (index < 0) throw new Error(`This run has no prompt called ${name}.`);
  const head = findHead(headName);
  if (headName && !head) throw noSuchHead(headName);
  const page = await load(`prompt-${index}`);
  const { shown, text, answer, versus } = page.summary;
  return [
    shown.prompt,
    el("blockquote", {}, shown.text),
    explanation(page, { head }),
    !page.template.length &&
      note(link({ live: text, answer, ...(versus && { versus }) }, "Change this text or the model")),
  ];
}
