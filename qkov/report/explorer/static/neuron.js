// One neuron, and one MLP.
"use strict";

const NEURON_NAME = /^MLP(\d+)(?:N(\d+))?$/i;
const READ_TABLES = ["The token", "The one before", "Earlier ones"];
const STRONGEST_IN_PASSAGE = 9; // the place of that token
const SHADES = 9;
const FIRST_IN_MLP = 10; // neurons, before "Show more"

const neuronName = (layer, neuron) => `MLP${layer}N${neuron}`;
const surveyOf = (layer) => run.neurons?.layers.find((row) => row.layer === layer);

/** The layer and the neuron that a name has, if it is an MLP's or a neuron's. */
function mlpPart(text) {
  const [, layer, neuron] = NEURON_NAME.exec(text.trim()) ?? [];
  if (layer === undefined || !run.mlps) return undefined;
  const part = { layer: Number(layer), neuron: neuron === undefined ? null : Number(neuron) };
  return { ...part, name: part.neuron === null ? `MLP${part.layer}` : neuronName(part.layer, part.neuron) };
}

/** Its stored page, or the server's. In a layer that was not described, it may have neither. */
async function neuronFacts({ layer, neuron, name }) {
  const survey = surveyOf(layer);
  if (survey && neuron >= survey.neurons) {
    throw new Error(`MLP${layer} has no neuron ${neuron}. They go from 0 to ${survey.neurons - 1}.`);
  }
  if (!survey && !run.live) return null;
  const { n, s, p, r, w } = survey
    ? (await load(`neurons-${layer}-${Math.floor(neuron / run.neurons.shard)}`))[neuron % run.neurons.shard]
    : await ask("neuron", { neuron: name }, pageLife.signal);
  const [trust, peak, high, frequency] = n;
  return { trust, peak, high, frequency, sentence: s, passages: p, reads: r, writes: w };
}

function neuronPassages({ passages }) {
  const line = ([activation, ids, shades]) => {
    const cell = (id, place) => id >= 0 && el("span", {
      class: place === STRONGEST_IN_PASSAGE ? "stands" : "",
      style: tint(Number(shades[place]), SHADES),
    }, token(id));
    return [el("small", {}, number(activation)), withArrows(el("div", { class: "text" }, ids.map(cell)))];
  };
  return section("passages", "Where it fires most",
    note("The number is its activation on the outlined token. Full colour is its peak."),
    el("div", { class: "passage" }, passages.map(line)));
}

function neuronReads({ reads, trust }) {
  if (!reads) {
    return section("reads", "What it reads",
      el("p", {}, `No table describes it. Tables of the token and of those before it give activations `,
        `that correlate by only ${number(trust)} with the real ones.`));
  }
  const [shares, ids, scores] = reads;
  const isGated = ids.length > READ_TABLES.length;
  const cells = (own, place) => [
    isGated ? `${READ_TABLES[place % shares.length]}, ${place < shares.length ? "gate" : "input"}` : READ_TABLES[place],
    percent(shares[place % shares.length]),
    el("div", { class: "entries" }, own.map((id, rank) =>
      el("span", { class: "entry" }, token(id), el("small", {}, `${scores[place][rank]}`)))),
  ];
  return section("reads", "What it reads",
    note("Each number is what that token adds to the neuron's input. A table's share is its part of what ",
      `the three explain. On other text, their activation correlates by ${number(trust)} with the real one.`),
    table(["Table", "Share", "Top tokens"], ids.map(cells)));
}

function neuronWrites({ writes, peak }) {
  const ways = peak < 0 ? ["Lowers", "Raises"] : ["Raises", "Lowers"];
  const rows = writes
    .map(([ids, scores], way) => ids.length && [ways[way], entries([ids, scores.map(Math.abs)])])
    .filter(Boolean);
  return section("writes", "What it writes",
    rows.length ? table(["When it fires", "Tokens that stand out"], rows) : el("p", {}, "No token stands out."),
    note("This is the direct path alone. A neuron may also act through later layers."));
}

/** Pairs of a value and an activation. */
function slotValues(values) {
  const largest = largestSize(values.map(([, activation]) => activation));
  const cell = ([value, activation]) => el("span", { style: tint(activation, largest) },
    el("span", { class: "token" }, visible(value)), el("small", {}, number(activation, 1)));
  return el("div", { class: "strip values" }, values.map(cell));
}

function mlpRoles(roles) {
  if (!roles) return null;
  const inTask = ({ task, node, sentence, total, values }) => [
    el("h3", task === inAddress("in_task") ? { "data-landing": "" } : {}, link({ task, ...(node && { node }) }, task)),
    sentence
      ? el("p", {}, linked(sentence))
      : [note(`${signed(total)} of the gap returns with it alone. This is its activation for each `,
        "value of the slot that changes."), slotValues(values)],
  ];
  const orBlank = (value) => (value === null ? "" : signed(value));
  const cells = ({ prompt, effect, share }) => [
    el("span", prompt === inAddress("in_prompt") ? { "data-landing": "" } : {}, link({ prompt }, visible(prompt))),
    orBlank(effect),
    orBlank(share),
  ];
  return [
    roles.tasks.length && section("tasks", "Its part in tasks", roles.tasks.map(inTask)),
    roles.prompts.length && section("in-prompts", "Its part in prompts",
      table(["Prompt", "Effect on the answer", "Share of the traced word"], roles.prompts.map(cells))),
  ];
}

function notDescribed(layer) {
  return el("p", {}, `MLP${layer}'s neurons were not described. Raise `, code("neurons.layers"),
    " in params.yaml, or open them under ", code("qkov serve"), ".");
}

async function neuronPage(part, roles) {
  const facts = await neuronFacts(part);
  const count = surveyOf(part.layer)?.neurons ?? part.neuron + 2;
  const neighbour = (step, rel, text) => part.neuron + step >= 0 && part.neuron + step < count &&
    el("a", { rel, href: address({ mlp: neuronName(part.layer, part.neuron + step) }) }, text);
  return [
    part.name,
    el("nav", { class: "steps", "aria-label": "Other neurons" },
      neighbour(-1, "prev", "← Previous"), run.pages && linked(`MLP${part.layer}`), neighbour(1, "next", "Next →")),
    facts ? [
      el("p", { id: "sentence" }, linked(facts.sentence)),
      note(`It fires on ${number(100 * facts.frequency, 1)}% of tokens, up to ${number(facts.peak)}. `,
        `One token in a hundred passes ${number(facts.high)}.`),
      neuronPassages(facts),
      neuronReads(facts),
      neuronWrites(facts),
    ] : notDescribed(part.layer),
    mlpRoles(roles),
    run.live
      ? neuronTests(part.name, facts)
      : note("To see it on any text, test its triggers or clamp it, run ", code("qkov serve"), "."),
  ];
}

async function mlpPage({ layer, name }, roles) {
  const survey = surveyOf(layer);
  if (!survey) return [name, notDescribed(layer), mlpRoles(roles)];
  const { described, writing } = await load(`mlp-${layer}`);
  const cells = (row) => [linked(row.name), number(row.trust), linked(row.sentence)];
  const listed = (id, title, rows) =>
    rows.length && section(id, title, paged(["Neuron", "Trust", "In words"], rows, cells, FIRST_IN_MLP));
  return [
    name,
    el("p", { id: "sentence" }, `Tables describe ${percent(survey.trusted)} of its `,
      `${counted(survey.neurons, "neuron")}, and ${percent(survey.writing)} raise or lower some token clearly.`),
    el("nav", { "aria-label": "MLPs" }, run.neurons.layers.map((row) => linked(`MLP${row.layer}`))),
    mlpRoles(roles),
    listed("described", "Strong neurons that tables describe", described),
    listed("writing", "Neurons that write most", writing),
  ];
}

async function mlpOrNeuronPage(place) {
  const part = mlpPart(place.get("mlp"));
  if (!part || part.layer >= run.layers) {
    const known = run.mlps ? `Its MLPs go from MLP0 to MLP${run.layers - 1}.` : "It has no MLPs.";
    throw new Error(`This model has no ${place.get("mlp")}. ${known}`);
  }
  const roles = run.pages ? (await load("mlp-roles"))[part.name] : undefined;
  return part.neuron === null ? mlpPage(part, roles) : neuronPage(part, roles);
}

/** For a token's page. */
async function neuronsOfToken(id) {
  if (!run.neurons.layers.length) return null;
  const lists = (await load(`token-neurons-${Math.floor(id / run.shard)}`))[id];
  if (!lists) return null;
  const entry = ([layer, neuron, score]) =>
    el("span", { class: "entry" }, linked(neuronName(layer, neuron)), el("small", {}, number(score)));
  const rows = ["Read it", "Raise it"]
    .map((title, side) => lists[side].length && [title, el("div", { class: "entries" }, lists[side].map(entry))])
    .filter(Boolean);
  return section("token-neurons", "Neurons", table(["That", "Among their top tokens"], rows));
}
