"""The most notable skip-trigrams, and rows for the user's own tokens."""

from typing import Any

import pandas as pd

from qkov.core.run import Run, records
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.sections.trust import with_trust

SHOWN = 16
PLACE = ["layer", "head", "source_id"]


def _weight(trust: "pd.Series[float]") -> "pd.Series[float]":
    """No trust, or less, counts as 0."""
    return trust.astype(float).fillna(0).clip(lower=0)


def _notable(run: Run) -> pd.DataFrame:
    rows = with_trust(run, run.table("tables/skip_trigrams"))
    # QK scores are on each head's own scale, so a row counts by its standing within its head.
    # OV entries are comparable, and keep out the heads whose pushes are too faint to matter.
    standing = rows["score"] / rows.groupby("name")["score"].transform("max")
    rows["order"] = standing * rows["ov"] * _weight(rows["qk_trust"]) * _weight(rows["ov_trust"])
    rows = rows.sort_values("order", ascending=False, kind="stable").drop_duplicates("source_id")
    per_head = -(-SHOWN // max(1, rows["name"].nunique())) + 1
    return rows.groupby("name").head(per_head).head(SHOWN)


def _tokens(table: pd.DataFrame, row: Any) -> list[str]:
    """Those of the row's head and source, best first."""
    own = (table[PLACE] == [row.layer, row.head, row.source_id]).all(axis=1)
    return table.loc[own, "token"].tolist()


def skip_trigrams(run: Run, _: Gallery) -> Values:
    every, best = run.table("tables/skip_trigrams"), _notable(run).fillna({"pattern": ""})
    wanted = {column: best[column].tolist() for column in PLACE}
    qk, ov = (run.rows(f"tables/{side}", **wanted, rank=[1, 2, 3]) for side in ("qk", "ov"))
    patterns = every["pattern"].value_counts().sort_index()
    return {
        "about": run.about("tables/skip_trigrams"),
        "notable": len(every),
        "patterns": patterns.to_dict(),
        "rows": [(row, _tokens(qk, row), _tokens(ov, row)) for row in records(best)],
        "metrics": {"notable_copying": patterns.sum() / max(1, len(every))},
    }


def examples(run: Run, _: Gallery) -> Values:
    tokens, qk, ov = (run.table(f"examples/{name}") for name in ("tokens", "qk", "ov"))
    firsts = with_trust(run, ov[ov["rank"] == 1])
    qk_weight, ov_weight = _weight(firsts["qk_trust"]), _weight(firsts["ov_trust"])
    firsts["order"] = firsts["score"] * ov_weight * (0.25 + qk_weight)
    firsts = firsts.sort_values("order", ascending=False, kind="stable")
    texts, best = dict(list(tokens.groupby("text", sort=False))), []
    for pieces in texts.values():
        most = 3 if len(pieces) == 1 else 1
        for source in pieces["source_id"]:
            best += records(firsts[firsts["source_id"] == source].head(most))
    return {
        "split": {text: pieces["source"] for text, pieces in texts.items() if len(pieces) > 1},
        "rows": [(row, _tokens(qk, row)[:4], _tokens(ov, row)[:4]) for row in best],
    }
