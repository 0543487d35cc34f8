"""How well each head's tables and description predict what it does."""

from qkov.measures.terms import PASSING, VALUES, WHOLE_HEADS, WITH_VALUES
from qkov.measures.thresholds import DESCRIBED
from qkov.report.figures.heads import trust_map
from qkov.report.figures.layers import substitution_losses
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, records

# Trust leaves out resting tokens, but heads might also rest on a second token whose stream is not
# long. From this share of attention on it, the report says that trust flatters the tables.
PARKED = 0.25
WORTH_TELLING = 0.05  # the fall in loss from which passing resting tokens are mentioned
RAW_TABLE = {"qk_trust": "Raw QK table"}
LADDER = RAW_TABLE | {  # each column of trust, with what that prediction knows
    "trust_position": "Position",
    "trust_token": "+ the two tokens",
    "trust": "+ the token before each",
}


def _on_first_token(run: Run) -> float:
    """The median head's attention from a window's last token to the first one of its text."""
    by_distance = run.table("corpus_stats/attention")
    farthest = by_distance[by_distance["distance"] == by_distance["distance"].max()]
    return float(farthest["attention"].median())


def trust(run: Run, gallery: Gallery) -> Values:
    of_tables = run.table("paths/trust")
    heads = of_tables.merge(run.table("describe/heads"), on=["layer", "head", "name"])
    every_trial = run.table("describe/substitution")  # empty if the heads could not be described
    losses = dict(zip(every_trial["terms"], every_trial["loss"], strict=True))
    every_trial = every_trial[~every_trial["terms"].isin(WITH_VALUES)]
    is_told = every_trial["terms"] == PASSING
    is_sparing = every_trial["spared"].notna()
    trials = every_trial[~is_told & ~is_sparing]
    trusted_counts = (heads[[*LADDER, "ov_trust"]] >= DESCRIBED).sum()
    rungs = RAW_TABLE if trials.empty else LADDER
    on_first_token = _on_first_token(run)
    metrics = {"qk_trust": of_tables["qk_trust"].mean(), "ov_trust": of_tables["ov_trust"].mean()}
    values: Values = {
        "origin": run.about("describe/heads"),
        "heads": len(heads),
        "good": trusted_counts.to_dict(),
        "trials": records(trials),
        "values_loss": losses.get(VALUES),
        "whole_heads_loss": losses.get(WHOLE_HEADS),
        "sparing": records(every_trial[is_sparing]),
        "figure": gallery.add("trust", trust_map, heads[["layer", "head", *rungs]], rungs),
        "parked": on_first_token if on_first_token >= PARKED else None,
    }
    if not trials.empty:
        all_replaced = trials.iloc[-1]
        helps = every_trial["loss"] < all_replaced["loss"] - WORTH_TELLING
        values["told"] = records(every_trial[is_told & ~is_sparing & helps])
        values["unspared"] = every_trial[~is_sparing].iloc[-1]
        metrics["described_heads"] = trusted_counts["trust"]
        metrics["substituted_loss"] = all_replaced["loss"]
        metrics["whole_heads_loss"] = losses.get(WHOLE_HEADS)
        metrics["worst_divergence"] = heads["divergence"].max()
        values["substitution"] = gallery.add("substitution", substitution_losses, trials)
    return values | {"metrics": metrics}
