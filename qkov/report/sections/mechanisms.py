"""The sections on the mechanisms that the paper finds."""

from collections.abc import Iterator

import pandas as pd

from qkov.report.figures.copying import copy_scores, eigenvalue_discs, induction_plane
from qkov.report.figures.curves import path_orders
from qkov.report.figures.heads import by_distance
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values, signed
from qkov.report.ordering import highest_first
from qkov.report.reliability import with_trust, without_noisy_outputs
from qkov.store.run import Run, head_names, records

# Eigenvalues and the other measures of copying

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
        "eigenvalues_figure": gallery.add("eigenvalues", eigenvalue_discs, _discs(run, shown)),
        "scores_figure": gallery.add("copy_scores", copy_scores, scores, random_range),
        "metrics": {"copying_heads": len(copiers), "mean_copy_score": ranked["copy_score"].mean()},
    }


# Heads that choose by distance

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


# Induction heads, by weights and by behaviour


def induction(run: Run, gallery: Gallery) -> Values:
    heads = run.table("induction/heads")
    origin = run.about("induction/heads")
    (losses,) = records(run.table("induction/losses"))
    by_behaviour = heads["is_induction"]
    by_weights = heads["is_candidate"]
    metrics = {"induction_heads": by_behaviour.sum(), "second_copy_loss": losses.second_copy}
    values: Values = {"origin": origin, "losses": losses, "metrics": metrics}
    if run.arch.n_layers < 2:  # induction takes one head that reads another
        return values
    ablated = heads.assign(through=head_names(heads, "through_").fillna(""))
    ablated = ablated.dropna(subset="ablated_loss")
    scores = heads[["name", "qk_score", "ov_score", "is_induction"]].dropna()
    threshold = origin["params"]["induction"]["weights_threshold"]
    return values | {
        "induction_heads": records(highest_first(heads[by_behaviour], "induction")),
        "both_ways": (by_behaviour & by_weights).sum(),
        "only_weights": records(heads[by_weights & ~by_behaviour]),
        "only_behaviour": records(heads[by_behaviour & ~by_weights]),
        "ablated": records(highest_first(ablated, "ablated_loss")),
        "circuits": records(run.table("induction/summed_ov")),
        "figure": gallery.add("induction", induction_plane, scores, threshold),
    }


# Loss by path order

VIRTUAL_HEADS_SHOWN = 6


def paths(run: Run, gallery: Gallery) -> Values:
    if not run.arch.attention_only:
        return {}
    orders = run.table("paths/orders")
    heads = run.table("paths/heads")
    virtual = run.table("paths/virtual_heads")
    virtual = virtual.assign(writer=head_names(virtual, "from_"), reader=head_names(virtual, "to_"))
    gain_from_text = virtual["gain"] - virtual["bos_gain"]
    strongest = virtual.loc[gain_from_text.nlargest(VIRTUAL_HEADS_SHOWN).index]
    return {
        "origin": run.about("paths/orders"),
        "orders": records(orders),
        "layer_gains": heads.groupby("layer")["gain"].sum().to_dict(),
        "virtual_heads": records(strongest),
        "figure": gallery.add("paths", path_orders, orders, heads),
        "metrics": {"loss": float(orders["loss"].iloc[-1])},
    }
