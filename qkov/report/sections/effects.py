"""The heads that matter most, and who reads whom."""

import pandas as pd

from qkov.measures.thresholds import BROAD, DESCRIBED, NEAR
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.store.run import Run, head_names, records

HEADS_SHOWN = 5
BY_WHOLE_EFFECT = 2  # of those; the rest are chosen by their direct effect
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
    # The largest effects are often all in the first layer, which would hide the rest.
    heads = heads.assign(direct=heads["effect"] * heads["direct_share"])
    by_effect = heads.nlargest(BY_WHOLE_EFFECT, "effect")
    by_direct = heads.nlargest(HEADS_SHOWN, "direct")
    shown = pd.concat([by_effect, by_direct]).drop_duplicates("name").head(HEADS_SHOWN)
    known = {} if heads.empty else _known(run)
    return {"rows": records(highest_first(shown, "effect")), "metrics": known}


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
