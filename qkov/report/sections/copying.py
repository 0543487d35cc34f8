"""Eigenvalues and the other measures of copying."""

import pandas as pd

from qkov.report.figures import copying as draw
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values, signed
from qkov.report.ordering import highest_first
from qkov.store.run import Run, records

STRONG = 0.9  # a copy score beyond this, either way, is named in the text
HIGHEST_SHOWN = 6
LOWEST_SHOWN = 3
LISTED_BESIDE_MLPS = 2  # at each end


def _both_ends(ranked: pd.DataFrame, highest: int, lowest: int) -> pd.DataFrame:
    return pd.concat([ranked.head(highest), ranked.tail(lowest)]).drop_duplicates("name")


def _discs(run: Run, shown: pd.DataFrame) -> pd.DataFrame:
    """The eigenvalues of these heads and of one random head, each with its disc's title."""
    eigenvalues = run.table("eigen/eigenvalues")
    discs = []
    for head in records(shown):
        of_head = eigenvalues[eigenvalues["name"] == head.name]
        discs.append(of_head.assign(title=f"{head.name}  {signed(head.copy_score)}"))
    random = run.table("eigen/random").query("sample == 0")
    discs.append(random.assign(title=f"random  {signed(random['copy_score'].iloc[0])}"))
    return pd.DataFrame(pd.concat(discs), columns=["title", "real", "imag"])


def copying(run: Run, gallery: Gallery) -> Values:
    heads = run.table("eigen/heads")
    scored = heads.dropna(subset="copy_score")
    if scored.empty:
        return {"shown": []}
    ranked = highest_first(scored, "copy_score")
    shown = _both_ends(ranked, HIGHEST_SHOWN, LOWEST_SHOWN)
    extremes = _both_ends(ranked, LISTED_BESIDE_MLPS, LISTED_BESIDE_MLPS)
    copiers = ranked[ranked["copy_score"] > STRONG]
    suppressors = ranked[ranked["copy_score"] < -STRONG]
    random_scores = run.table("eigen/random")["copy_score"]
    random_range = (float(random_scores.min()), float(random_scores.max()))
    scores = scored[["name", "layer", "head", "copy_score"]]
    return {
        "origin": run.about("eigen/heads"),
        "heads": len(heads),
        "strong": STRONG,
        "random_scores": random_range,
        "shown": records(shown),
        "listed": records(shown if run.arch.attention_only else extremes),
        "copiers": records(copiers),
        "suppressors": list(reversed(records(suppressors))),
        "kind_copiers": records(ranked[ranked["copies_kind"]]),
        "zero_heads": records(heads[heads["copy_score"].isna()]),
        "eigenvalues_figure": gallery.add("eigenvalues", draw.discs, _discs(run, shown)),
        "scores_figure": gallery.add("copy_scores", draw.scores, scores, random_range),
        "metrics": {"copying_heads": len(copiers), "mean_copy_score": ranked["copy_score"].mean()},
    }
