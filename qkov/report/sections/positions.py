"""Heads that choose by distance."""

from collections.abc import Iterator

import pandas as pd

from qkov.report.figures.positions import by_distance
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.report.reliability import with_trust, without_noisy_outputs
from qkov.store.run import Run, records

HEADS_DRAWN = 8
DISTANCES_DRAWN = 10
HEADS_IN_TABLE = 4
SOURCES_EACH = 2


def _writes(run: Run, heads: pd.DataFrame) -> Iterator[tuple[object, list[str]]]:
    """The sources that move each head most, and the tokens that they raise."""
    writes = with_trust(run, without_noisy_outputs(run, run.table("positional/writes")))
    for name in heads["name"]:
        of_head = writes[writes["name"] == name]
        top_outputs = of_head[of_head["rank"] == 1]
        for row in records(top_outputs.nlargest(SOURCES_EACH, "score")):
            raised = of_head.loc[of_head["source_id"] == row.source_id, "token"]
            yield row, raised.tolist()


def positions(run: Run, gallery: Gallery) -> Values:
    heads = highest_first(run.table("positional/heads"), "near_text")
    positional = heads[heads["is_positional"]]
    drawn = highest_first(heads, "is_positional").head(HEADS_DRAWN)["name"].tolist()
    attention = run.table("positional/attention")
    attention = attention[attention["name"].isin(drawn) & (attention["distance"] < DISTANCES_DRAWN)]
    return {
        "origin": run.about("positional/heads"),
        "heads": records(positional),
        "writes": list(_writes(run, positional.head(HEADS_IN_TABLE))),
        "figure": gallery.add("positions", by_distance, attention, drawn),
        "metrics": {"positional_heads": len(positional)},
    }
