// Tasks, and what patching says of them.
"use strict";

const FIRST_STRONG_HEADS = 20;
const FIRST_EDGES = 10; // before "Show more"

function effectText(effect, isExact) {
  const text = signed(effect);
  if (isExact) return text;
  return Number(text) === 0 ? "≈0" : `≈${text}`;
}

async function tasksPage() {
  const tasks = await load("tasks");
  const isExplained = (task) => task.graph && !task.graph.has_failed;
  const cells = (task) => [
    link({ task: task.task }, task.task),
    percent(task.accuracy),
    isExplained(task) ? counted(task.graph.summary.edges, "edge") : "None",
    isExplained(task) && percent(task.graph.summary.kept),
    isExplained(task) && number(task.graph.summary.miss),
    task.example_text,
  ];
  const list = tasks.length
    ? table(["Task", "Rows right", "Graph", "Kept", "Miss", "Example"], tasks.map(cells))
    : el("p", {}, "This run has no tasks. Put a file in ", code("patching.path"), ".");
  return [
    "Tasks",
    el("p", {}, "A task is a set of prompts that test one behaviour. If the model can do it, its ",
      "graph has the heads and MLPs that it runs through."),
    list,
  ];
}

/** The heads' effects at one site. */
function effectGrid({ effect, exact }, largest) {
  return headGrid((head) => {
    const index = run.heads.indexOf(head);
    const text = effectText(effect[index], exact[index]);
    return el("a", {
      href: address(partPlace(head.name)),
      style: tint(effect[index], largest),
      "aria-label": `${head.name}: ${text}`,
    }, text);
  });
}

function effectMaps(task, firstSite) {
  const largest = largestSize(Object.values(task.sites).flatMap((site) => site.effect));
  const maps = section("heads", "Every head's effect",
    note(`Blue helps the answer and orange hinders it; full colour is ${number(largest)}. A ≈ `,
      "marks an estimate. A head that does its work before the first word that differs has no ",
      "effect here, but may still be needed."),
    switchable({
      id: "site",
      title: "Part taken from the text",
      choices: Object.keys(task.sites).map((site) => [site, site]),
      first: firstSite,
      draw: (site) => [effectGrid(task.sites[site], largest)],
    }));
  if (firstSite) maps.dataset.landing = "";
  return maps;
}

function mlpEffects({ mlps }) {
  if (!mlps.length) return null;
  const largest = largestSize(mlps.map(({ effect }) => effect));
  const cells = ({ layer, effect, error, exact, direct }) => [
    linked(`MLP${layer}`),
    el("span", { class: "whole token", style: tint(effect, largest) },
      `${effectText(effect, exact)} ± ${number(error)}`),
    signed(direct),
  ];
  return section("mlps", "Every MLP's effect",
    table(["MLP", "Effect", "Direct share"], mlps.map(cells)));
}

function strongestHeads(task) {
  if (!task.heads.length) return null;
  const cells = (head) => [
    headLink(head.name),
    unbroken(`${signed(head.effect)} ± ${number(head.error)}`),
    signed(head.direct),
    head.token === null ? "" : code(visible(head.token)),
    linked(findHead(head.name).sentence),
  ];
  const titles = ["Head", "Effect", "Direct share", "Acts most on", "What it does in ordinary text"];
  return section("strongest", "The strongest heads",
    note("An effect is the share of the gap between those two leads that returns when the model ",
      "reads the contrast, with only that head's output taken from the text. The direct share is ",
      "the part of the gap that it writes straight onto the logits."),
    paged(titles, task.heads, cells, FIRST_STRONG_HEADS));
}

function strongestEdges(task) {
  if (!task.edges.length) return null;
  const cells = (edge) => [
    headLink(edge.writer),
    [READS_WITH[edge.kind], " of ", headLink(edge.reader)],
    signed(edge.effect),
  ];
  return section("edges", "The strongest edges between heads",
    paged(["From", "Into", "Effect"], task.edges, cells, FIRST_EDGES));
}

function taskProblems(task) {
  if (!task.problems.length) return null;
  return section("problems", "Rows left out, and notes",
    task.problems.map(({ place, problem }) => note(`${place}: ${problem}`)));
}

/** One token, or the first of a set. */
function answerSet(token, count) {
  return [code(visible(token)), count > 1 ? ` (with ${counted(count - 1, "other")})` : ""];
}

function taskExample(task) {
  const hasSet = task.answer_tokens > 1 || task.versus_tokens > 1;
  return el("p", {},
    "Here ", answerSet(task.example_answer, task.answer_tokens),
    " should beat ", answerSet(task.example_versus, task.versus_tokens),
    ", but not after the contrast ", el("q", {}, task.example_contrast),
    `. The model gets ${percent(task.accuracy)} of ${counted(task.prompts, "such row")} right. `,
    `The answer leads by ${signed(task.clean)} logits after the texts, `,
    `and by ${signed(task.contrast)} after the contrasts.`,
    hasSet ? " A set of tokens counts by the log of its summed probability." : "");
}

async function taskPage(name, site, node) {
  const tasks = await load("tasks");
  const task = tasks.find((candidate) => candidate.task === name);
  if (!task) throw new Error(`This run has no task called ${name}.`);
  if (!task.prompts) {
    return [name, warning("This model can run none of its rows."), taskProblems(task)];
  }
  const finding = task.graph
    ? graphFinding(task.graph)
    : "The model cannot do this task, so it has no graph.";
  return [
    name,
    el("blockquote", {}, task.example_text),
    el("p", { id: "sentence" }, finding),
    taskExample(task),
    task.graph && graphSections(task, node),
    task.sites && [effectMaps(task, site), mlpEffects(task), strongestHeads(task), strongestEdges(task)],
    taskProblems(task),
  ];
}
