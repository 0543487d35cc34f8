// The prompts, and one prompt's tokens coloured by attention and by push.
"use strict";

const COMPONENTS = { head: "All heads", mlp: "All MLPs", direct: "Direct path", bias: "Biases" };

function promptTable() {
  return table(["Prompt", "Text", "Answer", "Probability"], run.prompts.map((one) => [
    link({ prompt: one.prompt }, one.shown.prompt), one.shown.text, code(visible(one.answer)),
    probability(one.probability)]));
}

function promptsPage() {
  return ["Prompts", run.prompts.length ? promptTable()
    : el("p", {}, "This run has no prompts. Add some under ", code("prompts"), " in params.yaml.")];
}

function strip(ids, values, format) {
  const largest = Math.max(...values.map(Math.abs));
  const cell = (id, n) =>
    el("span", { style: tint(values[n], largest) }, token(id), el("small", {}, format(values[n])));
  return withArrows(el("div", { class: "strip" }, ids.map(cell)));
}

/** For one head, or with none given, the mean attention and the summed push of them all. */
function strips(page, head) {
  const [ids, n] = [page.tokens.text, run.heads.indexOf(head)];
  const summed = (grid) => ids.map((_, at) => sum(grid.map((line) => line[at])));
  const attention = head ? page.attention[n] : summed(page.attention).map((x) => x / run.heads.length);
  const push = head ? page.push[n] : summed(page.push);
  return [
    section("attention", `Attention from the last token${head ? "" : ", mean of the heads"}`,
      strip(ids, attention, number)),
    section("push", `Push through each token, ${signed(sum(push))} in all`, strip(ids, push, signed))];
}

function byHead(name, page, first) {
  const select = el("select", { id: "head" }, el("option", { value: "" }, "All heads"),
    run.heads.map((head) => el("option", { value: head.name }, head.name)));
  const [about, shown] = [el("span"), el("div")];
  const totals = new Map(run.heads.map((head, n) => [head, sum(page.push[n])]));
  const largest = Math.max(...[...totals.values()].map(Math.abs));
  const place = (head) => ({ prompt: name, ...(head && { head: head.name }) });
  const grid = headGrid((head) => {
    const total = totals.get(head);
    const cell = el("a", { href: address(place(head)), style: tint(total, largest),
      "aria-label": `${head.name}: ${signed(total)}` }, signed(total));
    cell.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      choose(head);
      shown.scrollIntoView({ block: "nearest" });
    };
    return cell;
  });
  const draw = (head) => {
    select.value = head?.name ?? "";
    about.replaceChildren(head ? el("span", { class: "links" }, roleBadge(head.role),
      link({ head: head.name }, `Open ${head.name}`)) : "");
    shown.replaceChildren(...strips(page, head));
    grid.querySelectorAll("a").forEach((cell, n) => cell.setAttribute("aria-current", run.heads[n] === head));
  };
  const choose = (head) => {
    remember(place(head));
    draw(head);
  };
  select.onchange = () => choose(findHead(select.value));
  draw(first);
  return [el("div", { class: "controls" }, el("label", { for: "head" }, "Colour by"), select, about),
    shown, section("heads", "Each head's push", grid)];
}

async function promptPage(name, headName) {
  const n = run.prompts.findIndex((one) => one.prompt === name);
  if (n < 0) throw new Error(`This run has no prompt called ${name}.`);
  const [prompt, page, head] = [run.prompts[n], await load(`prompt-${n}`), findHead(headName)];
  if (headName && !head) throw new Error(`This model has no head ${headName}.`);
  const { answer, versus } = page.tokens;
  const chance = (what, p) => [what, ` p = ${probability(p)}`];
  const parts = Object.entries(COMPONENTS).filter(([kind]) => kind in page.totals);
  return [prompt.shown.prompt, el("blockquote", {}, prompt.shown.text),
    el("div", { class: "cards" },
      section("answer", "What the model says", facts([
        ["Answer", chance(answer.map(token), prompt.probability)],
        versus && ["Versus", chance(versus.map(token), prompt.versus_probability)],
        ["Top guess", chance(token(run.labels.indexOf(prompt.top_token)), prompt.top_probability)],
        prompt.contrast && [["Answer after ", el("q", {}, prompt.shown.contrast)],
          chance("", prompt.contrast_probability)]]),
      prompt.retokenized && note("As one text, prompt and answer would be cut into other tokens.")),
      section("totals", "Where the logit comes from",
        facts(parts.map(([kind, title]) => [title, signed(page.totals[kind])])),
        note("A push is a direct share of the centred logit of ", code(visible(run.labels[answer[0]])),
          versus && [" minus that of ", code(visible(run.labels[versus[0]]))],
          `, which is ${signed(prompt.explained)}. Blue raises it and red lowers it.`))),
    run.layers && byHead(name, page, head)];
}
