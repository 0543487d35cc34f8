"""What a head's page shows, beyond the scores that the map already has."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qkov.report.explorer.evidence import head_evidence
from qkov.report.explorer.rows import (
    EXAMPLES_TOP,
    TOP,
    commonest,
    entries,
    joined,
    kept_rows,
    share,
)
from qkov.report.explorer.values import by_head, rounded
from qkov.store.run import Run
from qkov.store.table import HEAD

DISTANCES = 16


def _disc(values: Any) -> dict[str, Any]:
    points = np.stack([values["real"], values["imag"]], axis=1)
    points = points[np.isfinite(points).all(axis=1)]
    radius = float(np.hypot(*points.T).max(initial=0))
    return {"radius": float(f"{radius:.3g}"), "points": rounded(points / (radius or 1), 3)}


def _profile(rows: Any) -> dict[str, Any]:
    near = rows["distance"] < DISTANCES
    return {
        basis: rounded(rows["attention"][near & (rows["basis"] == basis)], 4)
        for basis in ("weights", "text")
    }


def _notable(rows: Any, most: int) -> dict[int, str]:
    """Each notable source's copy pattern, best first."""
    pairs = zip(rows["source_id"][:most], rows["pattern"][:most], strict=True) if rows else ()
    return {int(source): pattern if isinstance(pattern, str) else "" for source, pattern in pairs}


def head_pages(run: Run) -> Iterator[tuple[str, dict[str, Any]]]:
    """`rows` is None for a head that tables.heads leaves out."""
    most = share(run.about("tables/skip_trigrams")["heads"])
    common = commonest(run, most)
    examples = [by_head(run, f"examples/{side}") for side in ("qk", "ov")]
    named = run.table("examples/tokens")["source_id"].unique().tolist()
    eigenvalues, attention, skip_trigrams = (
        by_head(run, name)
        for name in ("eigen/eigenvalues", "positional/attention", "tables/skip_trigrams")
    )
    evidence = head_evidence(run)
    notables = {name: _notable(rows, most) for name, rows in skip_trigrams.items()}
    wanted = set(common).union(*notables.values())
    tables = [kept_rows(run, f"tables/{side}", wanted).groupby(list(HEAD)) for side in ("qk", "ov")]
    for head in run.arch.heads():
        name, rows, notable = str(head), None, notables.get(str(head), {})
        if head in tables[0].indices:
            sources = list(dict.fromkeys([*notable, *common]))
            parts = (table.get_group(head) for table in tables)
            rows = joined(sources, *(entries(x[x["source_id"].isin(sources)], TOP) for x in parts))
        own = [entries(side[name], EXAMPLES_TOP) for side in examples if named]
        page = {
            "disc": _disc(eigenvalues[name]),
            "profile": _profile(attention[name]),
            "patterns": list(notable.values()),
            "rows": rows,
            "examples": joined(named, *own),
        }
        yield name, page | evidence[name]
