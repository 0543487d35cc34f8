// One head.
"use strict";

const CIRCUITS = ["Destinations that look at it (QK)", "Outputs that it raises (OV)"];
const SCORES = {
  induction: "Induction score",
  previous_token: "Attention one token back",
  duplicate_token: "Attention on an earlier copy",
  copy_score: "Copy score",
  topk_self: "Source in own top outputs",
};

function neighbours(head, query) {
  const step = (by, rel, text) => {
    const other = run.heads[run.heads.indexOf(head) + by];
    if (!other) return null;
    const anchor = el("a", { rel }, text(other.name));
    const aim = (q) => (anchor.href = address({ head: other.name, ...(q && { q }) }));
    aim(query);
    anchor.onclick = () => aim(new URLSearchParams(location.hash.slice(1)).get("q") ?? "");
    return anchor;
  };
  return el("nav", { class: "steps", "aria-label": "Other heads" },
    step(-1, "prev", (name) => `← ${name}`), step(1, "next", (name) => `${name} →`));
}

function headCards(head, page) {
  const swatch = (kind, text) => el("span", { class: `series ${kind}` }, text);
  return el("div", { class: "cards" },
    section("scores", "Trust and evidence",
      facts([["QK trust", gauge(head.qk_trust)], ["OV trust", gauge(head.ov_trust)],
        ...Object.entries(SCORES).map(([key, name]) => [name, number(head[key])])]),
      note("Trust is the correlation between a table and what the head does on the corpus: ",
        "1 means that the table is the head, and 0 that it says nothing.")),
    section("disc", "Eigenvalues of the OV circuit", disc(page.disc),
      note("To the right, a head raises the tokens that it reads; to the left, it lowers them. ",
        `The rim is at ${page.disc.radius}.`)),
    section("profile", "Attention by distance", profileChart(page.profile),
      note(`The last three tokens get ${number(head.near_weights)} `,
        swatch("weights", "from positions alone"), ` and ${number(head.near_text)} `,
        swatch("up", "on text"), ".")));
}

function skipTrigrams(head, page, query) {
  if (!page.rows) {
    return el("p", { class: "warning" }, `${head.name} is not in the tables. Add it to `,
      code("tables.heads"), " in params.yaml, or ask ", code("qkov query"), ".");
  }
  const doubts = [["qk", "destinations"], ["ov", "outputs"]]
    .filter(([side]) => !(head[`${side}_trust`] >= 0.5))
    .map(([side, what]) => `${side.toUpperCase()} trust is ${number(head[`${side}_trust`])}, so the ` +
      `${what} may say little about ordinary text. `);
  return [
    el("p", {}, "Standing on a destination, the head looks back at the source and raises an output. ",
      "Notable skip-trigrams (★) come first, then the commonest sources. The ranking is ",
      code(run.tables.ranking), ", on the ", code(run.embeddings[head.layer]), " embedding."),
    doubts.length && el("p", { class: "warning" }, doubts),
    coverage(page.rows, run.tables, "data/tables/{qk,ov}.parquet"),
    searchable(["Source", ...CIRCUITS], page.rows, { head: head.name }, query, page.patterns)];
}

function exampleRows(rows) {
  const cells = ([source, ...sides]) => [token(source), ...sides.map((side) => entries(side))];
  return section("examples", "Your tokens",
    el("p", {}, "The rows for ", code("examples.tokens"), ", always by the ", code("raw"), " ranking."),
    coverage(rows, { ...run.examples, sources: rows.length }, "data/examples/{qk,ov}.parquet"),
    paged(["Source", ...CIRCUITS], rows, cells));
}

async function headPage(name, query) {
  const head = findHead(name);
  if (!head) throw new Error(`This model has no head ${name}.`);
  const page = await load(head.name);
  const prompts = run.prompts.map(({ prompt, shown }) => link({ prompt, head: head.name }, shown.prompt));
  return [head.name, neighbours(head, query),
    el("p", { id: "role" }, roleBadge(head.role), head.also && `, also ${head.also}`,
      head.evidence && `: ${head.evidence}.`),
    prompts.length && withArrows(el("p", { class: "note links" }, "On your prompts:", prompts)),
    headCards(head, page),
    section("rows", "Skip-trigrams", skipTrigrams(head, page, query)),
    page.examples.length && exampleRows(page.examples)];
}
