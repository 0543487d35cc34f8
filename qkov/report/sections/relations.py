"""Heads that map one word to another."""

from qkov.report.figures.heads import relation_map
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, records

MOST_RELATIONS, HEADS_EACH = 12, 3


def relations(run: Run, gallery: Gallery) -> Values:
    """The table lists each relation's best heads first."""
    heads, pairs = run.table("relations/heads"), run.table("relations/pairs")
    used, clear = pairs[pairs["used"]], heads.dropna(subset="verdict")
    values: Values = {
        "best": [],
        "unclear": sorted({*heads["relation"]} - {*clear["relation"]}),
        "unspelt": sorted({*pairs["relation"]} - {*heads["relation"]}),
        "left_out": len(pairs) - len(used),
    }
    if clear.empty:
        return values
    example = used[used["guess"] == used["out"]].groupby("relation")[["source", "out"]].first()
    best = clear.groupby("relation").head(1).join(example, on="relation")
    best["pairs"] = best["relation"].map(used["relation"].value_counts())
    best = best.sort_values(["verdict", "pairs"], ascending=False, kind="stable").head(
        MOST_RELATIONS
    )
    shown = best["relation"].tolist()
    names = clear[clear["relation"].isin(shown)].groupby("relation").head(HEADS_EACH)["name"]
    cells = heads[heads["name"].isin(names) & heads["relation"].isin(shown)]
    cells = cells.sort_values(["layer", "head"], kind="stable")
    figure = gallery.add("relations", relation_map, cells, shown)
    return values | {"best": records(best), "figure": figure}
