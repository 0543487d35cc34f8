"""What a head's page shows, beyond the scores that the map already has."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from qkov.report.explorer import evidence
from qkov.report.explorer.graphs import parts_by_node
from qkov.report.explorer.rows import EXAMPLES_TOP, commonest, read_top, rows_of, sources_each
from qkov.report.explorer.values import JsObject, rounded
from qkov.store.run import Run

DISTANCES = 16  # in the chart of attention by distance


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


def _table_rows(run: Run) -> Iterator[JsObject]:
    """For each head: its notable sources, then the commonest. None if `tables.heads` lacks it."""
    most = sources_each(run.about("tables/skip_trigrams")["heads"])
    common = commonest(run, most)
    notable = _notable_sources(run, most)
    in_any_head = set(common).union(*notable.values())
    qk = read_top(run, "tables/qk", in_any_head)
    ov = read_top(run, "tables/ov", in_any_head)
    tabulated = set(np.unique(qk.heads))
    for number, head in enumerate(run.arch.heads()):
        patterns = notable[str(head)]
        sources = list(dict.fromkeys([*patterns, *common]))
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
    parts = zip(_table_rows(run), _example_rows(run), evidence.by_head(run), strict=True)
    for head, (rows, examples, on_corpus) in zip(run.arch.heads(), parts, strict=True):
        name = str(head)
        charts: JsObject = {"disc": discs[name], "profile": profiles[name]}
        yield name, charts | rows | examples | on_corpus | {"tasks": in_tasks[name]}
