"""How well each head's tables and description predict what it does."""

import pandas as pd

from qkov.measures.thresholds import DESCRIBED
from qkov.report.figures.heads import trust_map
from qkov.report.figures.layers import substitution_losses
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, records

PARKED = 0.25  # trust leaves out BOS, but not a first token that a model uses in its place
LADDER = {
    "qk_trust": "Raw QK table",
    "trust_position": "Position",
    "trust_token": "+ the two tokens",
    "trust": "+ the token before each",
}


def with_trust(run: Run, rows: pd.DataFrame, ranking: str = "raw") -> pd.DataFrame:
    """Adds each row's head's `ov_trust` and `direct_share`, and the `qk_trust` of this ranking."""
    heads = run.table("roles/heads").set_index("name")
    if ranking == "fitted":
        heads = heads.assign(qk_trust=heads["trust"])
    return rows.join(heads[["qk_trust", "ov_trust", "direct_share"]], on="name")


def _on_first_token(run: Run) -> float:
    """The median head's attention from a window's last token to the first one of its text."""
    by_distance = run.table("corpus_stats/attention")
    farthest = by_distance[by_distance["distance"] == by_distance["distance"].max()]
    return float(farthest["attention"].median())


def trust(run: Run, gallery: Gallery) -> Values:
    raw, trials = run.table("paths/trust"), run.table("describe/substitution")
    heads = raw.merge(run.table("describe/heads"), on=["layer", "head", "name"])
    good = (heads[[*LADDER, "ov_trust"]] >= DESCRIBED).sum()
    metrics = {"qk_trust": raw["qk_trust"].mean(), "ov_trust": raw["ov_trust"].mean()}
    shown = {"qk_trust": LADDER["qk_trust"]} if trials.empty else LADDER
    values = {
        "about": run.about("describe/heads"),
        "heads": len(heads),
        "good": good.to_dict(),
        "trials": records(trials),
        "figure": gallery.add("trust", trust_map, heads[["layer", "head", *shown]], shown),
        "metrics": metrics,
        "parked": share if (share := _on_first_token(run)) >= PARKED else None,
    }
    if len(trials):
        whole = trials.iloc[-1]
        metrics |= {"described_heads": good["trust"], "substituted_loss": whole["loss"]}
        metrics["worst_divergence"] = heads["divergence"].max()
        values["substitution"] = gallery.add("substitution", substitution_losses, trials)
    return values
