"""The sections on all the heads: how well they are known, which matter, and what they do."""

import pandas as pd

from qkov.measures.terms import PASSING, RUNGS, VALUES, WHOLE_HEADS, WITH_VALUES
from qkov.measures.thresholds import BROAD, DESCRIBED, NEAR
from qkov.report.figures.curves import substitution_losses
from qkov.report.figures.heads import NO_ROLE, ROLES, role_kind, role_map, trust_map
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first, strongest_first
from qkov.store.run import Run, head_names, records

# How well each head's tables and description predict what it does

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
        values["by_position"] = losses[RUNGS[0]]
        values["unspared"] = every_trial[~is_sparing].iloc[-1]
        metrics["described_heads"] = trusted_counts["trust"]
        metrics["substituted_loss"] = all_replaced["loss"]
        metrics["whole_heads_loss"] = losses.get(WHOLE_HEADS)
        metrics["worst_divergence"] = heads["divergence"].max()
        values["substitution"] = gallery.add("substitution", substitution_losses, trials)
    return values | {"metrics": metrics}


# The heads that matter most, and who reads whom

HEADS_SHOWN = 4
DIRECT_NAMED = 3
READERS_SHOWN = 6
INDUCTION_READERS = 3  # of those, at most; the rest are chosen by their effect
FEEDERS_EACH = 2  # for each of a head's queries, keys and values
LEAST_SHARE = 0.02  # of what a head reads, for a link to be shown


def _known(run: Run) -> Values:
    """The numbers of heads of which something can be said."""
    heads = run.table("describe/heads")
    rules = run.table("describe/rules").query("holds")
    stays_near = heads["on_last_three"] >= NEAR
    has_rule = heads["name"].isin(rules["name"])
    has_broad_rule = heads["name"].isin(rules.loc[rules["covers"] >= BROAD, "name"])
    return {
        "heads_with_rules": (has_rule | stays_near).sum(),
        "heads_with_broad_rules": (has_broad_rule | stays_near).sum(),
        "trusted_rows": (heads["row_trust"] >= DESCRIBED).sum(),
    }


def effects(run: Run, _: Gallery) -> Values:
    heads = run.table("roles/heads").assign(exact=run.table("describe/heads")["exact"])
    heads = heads.dropna(subset="effect")
    # The largest effects are often all in the first layer, so the largest direct ones are named.
    heads = heads.assign(direct=heads["effect"] * heads["direct_share"])
    return {
        "rows": records(heads.nlargest(HEADS_SHOWN, "effect")),
        "direct": records(heads.nlargest(DIRECT_NAMED, "direct")),
        "metrics": {} if heads.empty else _known(run),
    }


def strong_links(run: Run) -> pd.DataFrame:
    """The largest share first, with the names of the earlier `feeder` and the later `reader`."""
    every_link = run.table("describe/links")
    strong = highest_first(every_link[every_link["share"] >= LEAST_SHARE], "share")
    return strong.assign(feeder=head_names(strong, "from_"), reader=head_names(strong, "to_"))


def links(run: Run, _: Gallery) -> Values:
    """By the later head, since the largest shares overall tend to come from one early head."""
    strong = strong_links(run)
    heads = run.table("roles/heads")
    readers = heads[heads["name"].isin(strong["reader"])]
    induction = readers[readers["role"] == "induction"].nlargest(INDUCTION_READERS, "induction")
    by_effect = readers.nlargest(READERS_SHOWN, "effect")
    shown = pd.concat([induction, by_effect]).drop_duplicates("name").head(READERS_SHOWN)
    into_shown = strong[strong["reader"].isin(shown["name"])].groupby(["reader", "kind"])
    return {
        "least_share": LEAST_SHARE,
        "targets": records(shown),
        "feeders": {key: records(rows.head(FEEDERS_EACH)) for key, rows in into_shown},
    }


# The map of the heads' roles

STRENGTH = {  # the score that says how clearly a head has a role; otherwise it is the copy score
    "induction": "induction",
    "previous-token": "previous_token",
    "duplicate-token": "duplicate_token",
    "positional": "near_text",
}


def _kinds_of_role(first: str, also: str) -> set[str]:
    names = [first, *also.split(", ")]
    return {role_kind(name) for name in names if name}


def roles(run: Run, gallery: Gallery) -> Values:
    heads = run.table("roles/heads")
    kinds_by_head = [_kinds_of_role(head.role, head.also) for head in records(heads)]
    by_role = {}
    for role in ROLES:
        members = heads[[role in kinds for kinds in kinds_by_head]]
        if role != NO_ROLE and not members.empty:
            by_role[role] = records(strongest_first(members, STRENGTH.get(role, "copy_score")))
    return {
        "by_role": by_role,
        "figure": gallery.add("roles", role_map, heads[["layer", "head", "role"]]),
        "metrics": {"heads_with_role": (heads["role"] != NO_ROLE).sum()},
    }
