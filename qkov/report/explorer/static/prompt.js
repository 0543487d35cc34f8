// The prompts, and one prompt's tokens coloured by attention and by push.
"use strict";

const COMPONENTS = { head: "All heads", mlp: "All MLPs", direct: "Direct path", bias: "Biases" };

function promptTable() {
  return table(["Prompt", "Text", "Answer", "Probability"], run.prompts.map((one) => [
    link({ prompt: one.prompt }, one.shown.prompt), one.shown.text, code(visible(one.answer)),
    whole(probability(one.probability))]));
}

function promptsPage() {
  return ["Prompts", run.prompts.length ? promptTable()
    : el("p", {}, "This run has no prompts. Add some under ", code("prompts"), " in params.yaml.")];
}

/** The places of `ids` between what it shares with `other` at the start and at the end. */
function changed(ids, other) {
  const shared = (a, b) => (a.findIndex((id, n) => id !== b[n]) + 1 || a.length + 1) - 1;
  const [start, end] = other ? [shared(ids, other), shared(ids.toReversed(), other.toReversed())] : [0, ids.length];
  return (n) => n >= start && n < ids.length - end;
}

function strip(ids, values, format, largest, isChanged) {
  const cell = (id, n) => el("span", { style: tint(values[n], largest), class: isChanged(n) ? "changed" : "" },
    token(id), el("small", {}, format(values[n])));
  return withArrows(el("div", { class: "strip" }, ids.map(cell)));
}

const summed = (grid) => grid[0].map((_, at) => sum(grid.map((line) => line[at])));

/** For one head, or with none given, the mean attention and the summed push of them all. */
function strips(page, part, head, largest) {
  const [ids, n, { attention, push }] = [page.tokens[part], run.heads.indexOf(head), page[part]];
  const isChanged = changed(ids, page.tokens[part === "text" ? "contrast" : "text"]);
  const looks = head ? attention[n] : summed(attention).map((x) => x / run.heads.length);
  const [pushes, prefix] = [head ? push[n] : summed(push), part === "text" ? "" : "contrast-"];
  const block = (id, title, content) => el("div", { id: prefix + id }, el("h3", {}, title), content);
  return section(part, part === "text" ? "On the text" : "On the contrast",
    block("attention", `Attention from the last token${head ? "" : ", mean of the heads"}`, strip(ids, looks, number, 1, isChanged)),
    block("push", `Push through each token, ${signed(sum(pushes))} in all`, strip(ids, pushes, signed, largest, isChanged)));
}

function byHead(name, page, first) {
  const parts = ["text", "contrast"].filter((part) => page[part]);
  const totals = page.text.push.map(sum);
  const every = [totals, ...parts.flatMap((part) => [...page[part].push, summed(page[part].push)])].flat();
  const largest = every.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const place = (head) => ({ prompt: name, ...(head && { head }) });
  const grid = headGrid((head) => {
    const total = totals[run.heads.indexOf(head)];
    const cell = el("a", { href: address(place(head.name)), style: tint(total, largest),
      "aria-label": `${head.name}: ${signed(total)}` }, signed(total));
    cell.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      select.value = head.name;
      select.onchange();
    };
    return cell;
  });
  const draw = (chosen) => {
    const head = findHead(chosen);
    grid.querySelectorAll("a").forEach((cell, n) => cell.setAttribute("aria-current", run.heads[n] === head));
    return [el("p", { class: "note two-lines" }, head ? linked(`${head.name}: ${head.sentence}`) : "Choose a head to see it alone."),
      ...parts.map((part) => strips(page, part, head, largest))];
  };
  const choices = [["", "All heads"], ...run.heads.map((head) => [head.name, head.name])];
  const shown = switchable("head", "Show", choices, first?.name, place, draw);
  const select = shown.querySelector("select");
  return [section("heads", "Each head's push",
    note(`Blue raises the answer and orange lowers it. Full colour is ${number(largest)} for every push on this `,
      "page, and 1 for attention.", page.contrast && " Outlined tokens differ between the text and the contrast."),
    el("div", { class: "beside" }, grid, shown))];
}

function finding(prompt, page) {
  const totals = page.text.push.map(sum);
  const best = totals.indexOf(Math.max(...totals));
  const through = (row) => page.tokens.text[row.indexOf(Math.max(...row))];
  return el("p", { id: "sentence" }, "The model gives ", code(visible(prompt.answer)),
    ` a probability of ${probability(prompt.probability)}`,
    prompt.contrast && [", and after ", el("q", {}, prompt.shown.contrast), `, ${probability(prompt.contrast_probability)}`], ". ",
    totals[best] > 0 && [headLink(run.heads[best].name), ` pushes it most (${signed(totals[best])}), chiefly by reading `,
      token(through(page.text.push[best])), "."]);
}

async function promptPage(name, headName) {
  const n = run.prompts.findIndex((one) => one.prompt === name);
  if (n < 0) throw new Error(`This run has no prompt called ${name}.`);
  const [prompt, page, head] = [run.prompts[n], await load(`prompt-${n}`), findHead(headName)];
  if (headName && !head) throw noSuchHead(headName);
  const { answer, versus } = page.tokens;
  const chance = (what, ids, p) => [[what, " ", ids.map(token)], probability(p)];
  const parts = Object.entries(COMPONENTS).filter(([kind]) => kind in page.totals);
  return [prompt.shown.prompt, el("blockquote", {}, prompt.shown.text), finding(prompt, page),
    el("div", { class: "cards" },
      section("answer", "Probabilities", facts([
        chance("Answer", answer, prompt.probability),
        versus && chance("Versus", versus, prompt.versus_probability),
        chance("Top guess", [tokenId(prompt.top_token)], prompt.top_probability)]),
      Math.max(answer.length, versus?.length ?? 0) > 1 &&
        note("For several tokens, the probability is the product of theirs, and the pushes are for the first."),
      prompt.retokenized && note("As one text, prompt and answer would be cut into other tokens.")),
      section("totals", "Where the logit comes from",
        facts(parts.map(([kind, title]) => [title, signed(page.totals[kind])])),
        note("A push is what one part writes straight onto the logit of ", code(visible(run.labels[answer[0]])),
          versus && [", less that of ", code(visible(run.labels[versus[0]]))],
          `. Together they make ${signed(prompt.explained)}.`))),
    run.layers && byHead(name, page, head)];
}
