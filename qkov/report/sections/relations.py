"""Heads that map one word to another."""

import pandas as pd

from qkov.report.figures.heads import relation_map
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.store.run import Run, records

MOST_RELATIONS = 12
HEADS_EACH = 3  # in the figure


def _best_heads(clear: pd.DataFrame, used: pd.DataFrame) -> pd.DataFrame:
    """Each relation's best head, with a pair that it gets right, and the number of pairs.

    The stored table lists each relation's best heads first.
    """
    right = used[used["guess"] == used["out"]]
    examples = right.groupby("relation")[["source", "out"]].first()
    best = clear.groupby("relation").head(1).join(examples, on="relation")
    best["pairs"] = best["relation"].map(used["relation"].value_counts())
    # As text, the verdict "one way" is higher than "both ways".
    return highest_first(best, "verdict", "pairs").head(MOST_RELATIONS)


def _figure(gallery: Gallery, heads: pd.DataFrame, shown: list[str]) -> str:
    """Every head that is among the best at one of these relations, on all of them."""
    heads = heads[heads["relation"].isin(shown)]
    leaders = heads.dropna(subset="verdict").groupby("relation").head(HEADS_EACH)
    cells = heads[heads["name"].isin(leaders["name"])]
    cells = cells.sort_values(["layer", "head"], kind="stable")
    return gallery.add("relations", relation_map, cells, shown)


def relations(run: Run, gallery: Gallery) -> Values:
    heads = run.table("relations/heads")
    pairs = run.table("relations/pairs")
    used = pairs[pairs["used"]]
    clear = heads.dropna(subset="verdict")
    values: Values = {
        "best": [],
        "unclear": sorted(set(heads["relation"]) - set(clear["relation"])),
        "unspelt": sorted(set(pairs["relation"]) - set(heads["relation"])),
        "left_out": len(pairs) - len(used),
    }
    if not clear.empty:
        best = _best_heads(clear, used)
        values["best"] = records(best)
        values["figure"] = _figure(gallery, heads, best["relation"].tolist())
    return values
