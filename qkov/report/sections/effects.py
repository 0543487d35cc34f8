"""The heads that matter most, and who feeds whom."""

import pandas as pd

from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.store.run import Run, head_names, records

HEADS_SHOWN = 8
BY_WHOLE_EFFECT = 5  # of those; the rest are chosen by their direct effect
READERS_SHOWN = 6
INDUCTION_READERS = 3  # of those, at most; the rest are chosen by their effect
FEEDERS_EACH = 2  # for each of a head's queries, keys and values
LEAST_SHARE = 0.02  # of what a head reads, for a link to be shown


def effects(run: Run, _: Gallery) -> Values:
    heads = run.table("roles/heads").assign(exact=run.table("describe/heads")["exact"])
    heads = heads.dropna(subset="effect")
    # The largest effects are often all in the first layer, which would hide the rest.
    heads = heads.assign(direct=heads["effect"] * heads["direct_share"])
    by_effect = heads.nlargest(BY_WHOLE_EFFECT, "effect")
    by_direct = heads.nlargest(HEADS_SHOWN, "direct")
    shown = pd.concat([by_effect, by_direct]).drop_duplicates("name").head(HEADS_SHOWN)
    leaders = pd.concat([by_effect.head(1), by_direct.head(1)]).drop_duplicates("name")
    return {"rows": records(highest_first(shown, "effect")), "leaders": records(leaders)}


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
    composition = run.table("composition/scores")
    on_keys = composition.loc[composition["kind"] == "K", "score"]
    return {
        "least_share": LEAST_SHARE,
        "targets": records(shown),
        "feeders": {key: records(rows.head(FEEDERS_EACH)) for key, rows in into_shown},
        "metrics": {"max_k_composition": on_keys.max()},
    }
