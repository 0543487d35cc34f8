"""What a head's page shows, beyond the scores that the map already has."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from qkov.measures.thresholds import SUPPRESSES
from qkov.report.explorer.rows import (
    EXAMPLES_TOP,
    SHARD_DIGITS,
    RankedTable,
    commonest,
    read_top,
    rows_of,
    sources_each,
)
from qkov.report.explorer.tasks import parts_by_node
from qkov.report.explorer.values import JsObject, rounded, with_visible
from qkov.report.sections.heads import strong_links
from qkov.report.tokens import visible
from qkov.store.run import Run, records

ByHead = dict[str, list[object]]  # by the head's name; a head with nothing gives an empty list

LINKS_EACH = 4  # for each of queries, keys and values, and in each direction
SKIP_TRIGRAMS_EACH = 6
LOWERED_EACH = 200
COMMON_TOKENS = 2_000  # among which the sources of those are chosen

DISTANCES = 16  # in the chart of attention by distance


def _passages(run: Run, table_name: str) -> ByHead:
    """Each with its tokens, and the real and the described attention on them."""
    table = run.table(table_name)
    tokens = table["token_id"].to_numpy()
    attention = table["attention"].to_numpy()
    described = table["described"].to_numpy()
    resting = table["resting"].to_numpy(int)
    passages: ByHead = defaultdict(list)
    names = table["name"].to_numpy()
    for rows in table.groupby(["layer", "head", "rank"]).indices.values():
        name = names[rows[0]]
        passages[name].append(
            {
                "tokens": tokens[rows].tolist(),
                "resting": resting[rows].tolist(),
                "attention": rounded(attention[rows], digits=3),
                "described": rounded(described[rows], digits=3),
            }
        )
    return passages


def _rules(run: Run) -> ByHead:
    rules: ByHead = defaultdict(list)
    for rule in with_visible(run.table("describe/rules"), "text"):
        rules[str(rule["name"])].append(rule)
    return rules


def _pushes(run: Run) -> ByHead:
    """On each prompt, in their order."""
    attribution = run.table("prompts/attribution")
    pushes: ByHead = defaultdict(list)
    for name, rows in attribution.groupby("name"):
        pushes[str(name)] = rounded(rows.groupby("prompt", sort=False)["push"].sum(), digits=5)
    return pushes


def _at_work(run: Run) -> ByHead:
    """The skip-trigrams that help most: their three tokens, the gain and the passage."""
    at_work: ByHead = defaultdict(list)
    for row in records(run.table("describe/examples").groupby("name").head(SKIP_TRIGRAMS_EACH)):
        passage = visible(row.text, spaces=False)
        gain = round(row.gain, 2)
        at_work[row.name].append([row.source_id, row.dest_id, row.out_id, gain, passage])
    return at_work


def _links(run: Run, this_end: str, other_end: str) -> ByHead:
    """The kind, the other head and the share. One end is "feeder", and the other "reader"."""
    strongest = strong_links(run).groupby([this_end, "kind"]).head(LINKS_EACH)
    links: ByHead = defaultdict(list)
    for link in strongest.to_dict("records"):
        links[link[this_end]].append([link["kind"], link[other_end], round(link["share"], 3)])
    return links


def _lowered(run: Run) -> ByHead:
    """Rows for the commonest sources of each head that suppresses, first those that it lowers.

    For such a head, the tokens stage stores the lowest outputs in place of the highest.
    """
    frequencies = run.table("corpus_stats/frequencies")["p"]
    common = frequencies.nlargest(COMMON_TOKENS).index.tolist()
    qk = RankedTable(run, "tokens/qk", source_id=common)
    ov = RankedTable(run, "tokens/ov", source_id=common)  # it has the same rows
    commonest_first = np.argsort(-frequencies.to_numpy()[ov.sources], kind="stable")
    lowered: ByHead = defaultdict(list)
    for number, head in enumerate(records(run.table("roles/heads"))):
        if head.copy_score <= SUPPRESSES:
            rows = commonest_first[ov.heads[commonest_first] == number][:LOWERED_EACH]
            looks = qk.entries(rows, SHARD_DIGITS)
            lowers = ov.entries(rows, SHARD_DIGITS)
            own = zip(ov.sources[rows].tolist(), looks, lowers, strict=True)
            lowered[head.name] += sorted(own, key=lambda row: row[0] not in row[2][0])
    return lowered


def _on_corpus(run: Run) -> Iterator[JsObject]:
    """For each head: where it looks, what it writes, and whom it feeds."""
    parts = {
        "passages": _passages(run, "describe/passages"),
        "typical": _passages(run, "describe/typical_passages"),
        "rules": _rules(run),
        "prompts": _pushes(run),
        "at_work": _at_work(run),
        "lowered": _lowered(run),
        "fed_by": _links(run, this_end="reader", other_end="feeder"),
        "feeds": _links(run, this_end="feeder", other_end="reader"),
    }
    for head in run.arch.heads():
        yield {key: part[str(head)] for key, part in parts.items()}


def _disc(eigenvalues: pd.DataFrame) -> JsObject:
    """Points within the unit circle, and the magnitude that its rim stands for."""
    points = np.column_stack([eigenvalues["real"], eigenvalues["imag"]])
    points = points[np.isfinite(points).all(axis=1)]
    radius = float(np.hypot(points[:, 0], points[:, 1]).max(initial=0))
    return {"radius": float(f"{radius:.3g}"), "points": rounded(points / (radius or 1), digits=3)}


def _discs(run: Run) -> dict[object, JsObject]:
    return {name: _disc(rows) for name, rows in run.table("eigen/eigenvalues").groupby("name")}


def _profiles(run: Run) -> dict[object, JsObject]:
    """Each head's attention by distance, from positions alone and on text."""
    attention = run.table("positional/attention")
    near = attention[attention["distance"] < DISTANCES]
    profiles: dict[object, JsObject] = defaultdict(lambda: {"weights": [], "text": []})
    for (name, basis), values in near.groupby(["name", "basis"])["attention"]:
        profiles[name][basis] = rounded(values, digits=4)
    return profiles


def _notable_sources(run: Run, most: int) -> dict[str, dict[int, str]]:
    """Each head's notable sources, best first, each with its pattern of copying or ""."""
    rows = run.table("tables/skip_trigrams").groupby("name").head(most)
    notable: dict[str, dict[int, str]] = defaultdict(dict)
    patterns = rows["pattern"].fillna("")
    for name, source, pattern in zip(rows["name"], rows["source_id"], patterns, strict=True):
        notable[name][source] = pattern
    return notable


def _mapped_sources(run: Run) -> dict[str, list[int]]:
    """For each relation's best head, the pairs' first words that the tables have."""
    tabulated = run.rows("tables/bigram", ["source", "source_id"], rank=[1])
    best = run.table("relations/heads").groupby("relation").head(1)[["relation", "name"]]
    rows = run.table("relations/pairs").merge(best).merge(tabulated.astype({"source": str}))
    return {str(name): ids.tolist() for name, ids in rows.groupby("name")["source_id"]}


def _table_rows(run: Run) -> Iterator[JsObject]:
    """For each head: its notable sources, then the commonest. None if `tables.heads` lacks it."""
    most = sources_each(run.about("tables/skip_trigrams")["heads"])
    common = commonest(run, most)
    notable = _notable_sources(run, most)
    mapped = _mapped_sources(run)
    in_any_head = set(common).union(*notable.values(), *mapped.values())
    qk = read_top(run, "tables/qk", in_any_head)
    ov = read_top(run, "tables/ov", in_any_head)
    tabulated = set(np.unique(qk.heads))
    for number, head in enumerate(run.arch.heads()):
        patterns = notable[str(head)]
        sources = list(dict.fromkeys([*patterns, *common, *mapped.get(str(head), [])]))
        yield {
            "patterns": list(patterns.values()),
            "rows": rows_of(number, sources, qk, ov) if number in tabulated else None,
        }


def _example_rows(run: Run) -> Iterator[JsObject]:
    """For each head, its rows for the user's tokens."""
    sources = run.table("examples/tokens")["source_id"].unique().tolist()
    qk = read_top(run, "examples/qk", sources, EXAMPLES_TOP)
    ov = read_top(run, "examples/ov", sources, EXAMPLES_TOP)
    for number in range(len(run.arch.heads())):
        yield {"examples": rows_of(number, sources, qk, ov)}


def head_pages(run: Run) -> Iterator[tuple[str, JsObject]]:
    discs = _discs(run)
    profiles = _profiles(run)
    in_tasks = parts_by_node(run)
    parts = zip(_table_rows(run), _example_rows(run), _on_corpus(run), strict=True)
    for head, (rows, examples, on_corpus) in zip(run.arch.heads(), parts, strict=True):
        name = str(head)
        charts: JsObject = {"disc": discs[name], "profile": profiles[name]}
        yield name, charts | rows | examples | on_corpus | {"tasks": in_tasks[name]}
