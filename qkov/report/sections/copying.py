"""Eigenvalues and the other measures of copying."""

import pandas as pd

from qkov.report.figures import copying as draw
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values, signed
from qkov.store.run import Run, records

STRONG = 0.9


def _ends(heads: pd.DataFrame, top: int, bottom: int) -> pd.DataFrame:
    """From heads in order, the first and the last few."""
    return heads if len(heads) <= top + bottom else pd.concat([heads.head(top), heads.tail(bottom)])


def _discs(run: Run, shown: pd.DataFrame) -> pd.DataFrame:
    values, random = run.table("eigen/eigenvalues"), run.table("eigen/random").query("sample == 0")
    parts = [
        values[values["name"] == head.name].assign(title=f"{head.name}  {signed(head.copy_score)}")
        for head in records(shown)
    ]
    parts.append(random.assign(title=f"random  {signed(random['copy_score'].iloc[0])}"))
    return pd.DataFrame(pd.concat(parts), columns=["title", "real", "imag"])


def copying(run: Run, gallery: Gallery) -> Values:
    every, random = run.table("eigen/heads"), run.table("eigen/random")["copy_score"]
    scored = every.dropna(subset="copy_score")
    if scored.empty:
        return {"shown": []}
    heads = scored.sort_values("copy_score", ascending=False, kind="stable")
    shown, copiers = _ends(heads, 6, 3), heads[heads["copy_score"] > STRONG]
    band = (float(random.min()), float(random.max()))
    scores = scored[["name", "layer", "head", "copy_score"]]
    return {
        "about": run.about("eigen/heads"),
        "heads": len(every),
        "strong": STRONG,
        "random_scores": band,
        "shown": records(shown),
        "copiers": records(copiers),
        "suppressors": records(heads[heads["copy_score"] < -STRONG].iloc[::-1]),
        "kind_copiers": records(heads[heads["copies_kind"]]),
        "zero_heads": records(every[every["copy_score"].isna()]),
        "eigenvalues_figure": gallery.add("eigenvalues", draw.discs, _discs(run, shown)),
        "scores_figure": gallery.add("copy_scores", draw.scores, scores, band),
        "metrics": {"copying_heads": len(copiers), "mean_copy_score": heads["copy_score"].mean()},
    }
