// A task's graph: its figure, its curve, and its nodes, neurons and edges.
"use strict";

const NODE_NAME = /^(L\d+H\d+|MLP\d+)$/;
const FIRST_NEURONS = 10; // before "Show more"
const FIRST_WITH_VALUES = 4;

function graphText(task, shape) {
  const { text, bold } = shape;
  const linkTo = (name, child) => svg("a", { href: address(partPlace(name)) }, child);
  const isNode = (name) => task.graph.nodes.some(({ node }) => node === name);
  if (bold && NODE_NAME.test(text) && isNode(text)) {
    const { sentence } = task.graph.nodes.find(({ node }) => node === text);
    const anchor = linkTo(text, figureText(shape, text));
    anchor.prepend(svg("title", {}, sentence));
    return anchor;
  }
  const pieces = text.split(/(L\d+H\d+)/);
  return figureText(shape, pieces.map((piece) => (isNode(piece) ? linkTo(piece, piece) : piece)));
}

function graphFigure(task) {
  const description = "The graph. The tables below give its nodes and edges.";
  return drawnFigure(task.graph.figure, description, (shape) => graphText(task, shape));
}

/** "a, b and c", with heads as links. */
function nodeList(names) {
  return linked(new Intl.ListFormat("en-GB").format(names));
}

function graphFinding({ summary, nodes, carriers, opponents, left_out, has_failed }) {
  if (has_failed) {
    const next = summary.held_out ? "Raise graph.edges to allow a larger one." : "A search needs 12 different rows.";
    return `No small graph was found, so none is drawn: the best has ${counted(summary.edges, "edge")}, ` +
      `and misses by ${number(summary.miss)}. ${next}`;
  }
  const keeps = `A graph of ${counted(summary.edges, "edge")} keeps ${percent(summary.kept)} ` +
    `of the gap, with a miss of ${number(summary.miss)}`;
  const rows = summary.held_out
    ? `, on ${counted(summary.held_out, "row")} that the search never saw.`
    : ". There were too few rows to hold any out, so its edges are ranked by gradients, and " +
      `these scores come from the same ${counted(summary.searched, "row")}.`;
  const oppose = opponents.length === 1 ? "opposes" : "oppose";
  return [
    keeps,
    rows,
    !nodes.length && " It has no head or MLP.",
    carriers.length && [" It runs most through ", nodeList(carriers), "."],
    opponents.length && [" ", nodeList(opponents), ` ${oppose} the answer.`],
    left_out.length && [
      " It leaves out ", nodeList(left_out.map(({ node, effect }) => `${node} (${signed(effect)})`)),
      ", with that share of the gap in the whole model.",
    ],
  ];
}

/** Kept and miss against the number of edges, on a log scale. */
function curveChart({ curve, summary }) {
  const rows = curve.filter(({ edges }) => edges > 0);
  const scores = [...rows, summary].flatMap(({ kept, miss }) => [kept, miss]);
  const low = Math.min(0, ...scores);
  const high = Math.max(1, ...scores);
  const decades = Math.log10(Math.max(10, ...rows.map(({ edges }) => edges)));
  const x = (edges) => PLOT.left + (0.95 * PLOT.width * Math.log10(Math.max(1, edges))) / decades;
  const y = (score) => PLOT.floor - (PLOT.height * (score - low)) / (high - low);
  const series = (score, kind) => [
    svg("polyline", { class: kind, points: rows.map((row) => [x(row.edges), y(row[score])]).join(" ") }),
    svg("circle", { class: kind, cx: x(summary.edges), cy: y(summary[score]), r: 3.5 }),
  ];
  const levels = [0, 0.5, 1].map((score) => [
    rule(PLOT.left, y(score), PLOT.left + PLOT.width, y(score)),
    label(PLOT.left - 4, y(score) + 4, "end", number(score, 1)),
  ]);
  const ticks = range(Math.floor(decades) + 1).map((power) =>
    label(x(10 ** power), PLOT.floor + 14, "middle", (10 ** power).toLocaleString("en")));
  const description = rows.map(({ edges, kept }) => `${edges} edges keep ${percent(kept)}`);
  return chart("0 0 300 190", description.join(", "),
    levels,
    ticks,
    series("kept", "up"),
    series("miss", "down"),
    label(170, 186, "middle", "edges"),
    svg("g", { transform: "rotate(-90)" }, label(-82, 9, "middle", "share of the gap")));
}

function graphCurve(graph) {
  return section("curve", "As the graph grows",
    note("To test a graph, the model reads the contrast, and only the graph's edges carry the ",
      "text. ", el("span", { class: "series up" }, "Kept"), " is the share of the gap that ",
      "returns. ", el("span", { class: "series down" }, "Miss"), " is the mean distance of a ",
      "row's lead from the whole model's. The dots are the size that was chosen."),
    curveChart(graph));
}

function graphNodes({ nodes }, wanted) {
  if (!nodes.length) return null;
  const cells = ({ node, in_graph_effect, effect, sentence }) => [
    el("span", node === wanted ? { "data-landing": "" } : {}, linked(node)),
    signed(in_graph_effect),
    signed(effect),
    linked(sentence),
  ];
  return section("nodes", "Each node's part",
    note("Both numbers are shares of the gap: what the graph loses without the node, and what ",
      "returns when its output alone is taken from the text."),
    table(["Node", "In the graph", "In the model", "Part"], nodes.map(cells)));
}

function graphNeurons({ neurons }) {
  if (!neurons.length) return null;
  const tokens = (texts) => el("span", { class: "entries" }, texts.map(tokenNamed));
  const cells = (neuron) => [
    [linked(neuron.name), el("small", { class: "below" }, respondsTo(neuron))],
    signed(neuron.total),
    signed(neuron.direct),
    neuron.position_name,
    number(neuron.on_text),
    number(neuron.on_contrast),
    tokens(neuron.raises),
    tokens(neuron.lowers),
    neuron.answer_rank?.toLocaleString("en") ?? "",
  ];
  const titles = [
    "Neuron", "Total", "Direct", "Matters most on", "Activation on texts", "On contrasts", "Raises",
    "Lowers", "Answer's rank",
  ];
  return section("neurons", "Neurons",
    note("The total is the share of the gap that returns when the neuron alone is taken from the ",
      "text, and the later layers run. One that acts through later layers has no tokens here. ",
      "Weaker neurons are left out as noise."),
    paged(titles, neurons, cells, FIRST_NEURONS),
    neurons.some(({ values }) => values.length) && neuronValues(neurons));
}

function neuronValues(neurons) {
  const row = ({ name, values }) => [linked(name), slotValues(values)];
  return el("div", { id: "values" },
    el("h3", {}, "Each one's activation, for each value of the slot that changes"),
    paged(["Neuron", "Values"], neurons, row, FIRST_WITH_VALUES));
}

function graphEdges({ edges }) {
  const cells = ({ sender, receiver, input, effect }) => [
    linked(sender),
    [input && `${READS_WITH[input]} of `, linked(receiver)],
    signed(effect),
  ];
  return section("graph-edges", "Its edges",
    paged(["From", "Into", "Share of the gap lost without it"], edges, cells, FIRST_EDGES));
}

function graphSections(task, node) {
  const { graph } = task;
  if (graph.has_failed) return graphCurve(graph);
  return [
    graphFigure(task),
    graphNodes(graph, node),
    graphNeurons(graph),
    graphEdges(graph),
    graphCurve(graph),
  ];
}

/** For a head's page. */
function partsInTasks(head, page) {
  if (!page.tasks.length) return null;
  const cells = ({ task, sentence }) => [link({ task, node: head.name }, task), linked(sentence)];
  return section("tasks", "Its part in tasks", table(["Task", "Part"], page.tasks.map(cells)));
}
