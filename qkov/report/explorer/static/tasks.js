// Tasks and their circuits.
"use strict";

async function tasksPage() {
  const tasks = await load("tasks");
  const cells = (task) => [link({ task: task.task }, task.task), task.example_text, percent(task.accuracy),
    task.can_do ? counted(task.heads.length, "head") : "The model cannot do it"];
  return ["Tasks", el("p", {}, "A task is a set of prompts that test one behaviour. Patching finds the heads that it runs through."),
    tasks.length ? table(["Task", "Example", "Rows right", "Circuit"], tasks.map(cells))
      : el("p", {}, "This run has no tasks. Put a file in ", code("patching.path"), ".")];
}

function effectMaps(task, site) {
  const largest = Math.max(...Object.values(task.sites).flatMap(({ effect }) => effect.map(Math.abs)));
  const draw = (chosen) => [headGrid((head) => {
    const [effect, exact] = ["effect", "exact"].map((key) => task.sites[chosen][key][run.heads.indexOf(head)]);
    const text = (exact ? "" : "≈") + signed(effect);
    return el("a", { href: address({ head: head.name }), style: tint(effect, largest), "aria-label": `${head.name}: ${text}` }, text);
  })];
  return section("heads", "Every head's effect",
    note(`Blue helps the answer and orange hinders it; full colour is ${number(largest)}. A ≈ marks an estimate. A head `,
      "that does its work before the first word that differs has no effect here, but may still be needed."),
    switchable("site", "Part taken from the text", Object.keys(task.sites).map((key) => [key, key]), site,
      (key) => ({ task: task.task, site: key }), draw));
}

function taskCircuit(task) {
  const member = (head) => [headLink(head.name), whole(`${head.exact ? "" : "≈"}${signed(head.effect)} ± ${number(head.error)}`),
    signed(head.direct), linked(findHead(head.name).sentence)];
  const edge = (one) => [headLink(one.writer), [READS_WITH[one.kind], " of ", headLink(one.reader)], signed(one.effect)];
  return [section("circuit", "The circuit",
    note("An effect is the share of the gap between those two leads that returns when the model reads the contrast, with ",
      "only that head's output taken from the text. The direct push is what it writes straight onto the logits."),
    table(["Head", "Effect", "Direct push", "What it does in ordinary text"], task.heads.map(member))),
  task.edges.length && section("edges", "Its links", paged(["From", "Into", "Effect"], task.edges, edge, 10))];
}

async function taskPage(name, site) {
  const task = (await load("tasks")).find((one) => one.task === name);
  if (!task) throw new Error(`This run has no task called ${name}.`);
  const problems = task.problems.length && section("problems", "Rows left out, and notes",
    task.problems.map((one) => note(`${one.place}: ${one.problem}`)));
  if (!task.prompts) return [name, warning("This model can run none of its rows."), problems];
  return [name, el("blockquote", {}, task.example_text),
    el("p", { id: "sentence" }, task.can_do
      ? `It runs through ${counted(task.heads.length, "head")}, which keep ${percent(task.kept)} of it by themselves.`
      : "The model cannot do this task, so it has no circuit."),
    el("p", {}, "Here ", code(visible(task.example_answer)), " should beat ", code(visible(task.example_versus)),
      ", but not after the contrast ", el("q", {}, task.example_contrast),
      `. The model gets ${percent(task.accuracy)} of ${counted(task.prompts, "such row")} right. The answer leads by `,
      `${signed(task.clean)} logits after the texts, and by ${signed(task.contrast)} after the contrasts.`),
    task.can_do && [taskCircuit(task), effectMaps(task, site)], problems];
}
