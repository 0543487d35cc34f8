"""Heads that choose by distance."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from qkov.measures.thresholds import DIRECT
from qkov.report.figures.positions import by_distance
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.sections.trust import with_trust
from qkov.store.run import Run, records


def _writes(run: Run, heads: pd.DataFrame) -> Iterator[tuple[Any, list[str]]]:
    """The two sources that move each head most, and the tokens that they raise."""
    writes = with_trust(run, run.table("positional/writes"))
    writes = writes[~(writes["direct_share"] < DIRECT)]
    for name in heads["name"]:
        own = writes[writes["name"] == name]
        for row in records(own[own["rank"] == 1].nlargest(2, "score")):
            yield row, own.loc[own["source_id"] == row.source_id, "token"].tolist()


def positions(run: Run, gallery: Gallery) -> Values:
    heads = run.table("positional/heads").sort_values("near_text", ascending=False, kind="stable")
    positional = heads[heads["is_positional"]]
    names = pd.concat([positional, heads]).drop_duplicates("name")["name"].head(8).tolist()
    attention = run.table("positional/attention")
    attention = attention[attention["name"].isin(names) & (attention["distance"] < 10)]
    return {
        "about": run.about("positional/heads"),
        "heads": records(positional),
        "writes": list(_writes(run, positional.head(4))),
        "figure": gallery.add("positions", by_distance, attention, names),
        "metrics": {"positional_heads": len(positional)},
    }
