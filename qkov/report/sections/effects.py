"""The heads that matter most, and who feeds whom."""

import pandas as pd

from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.store.run import Run, head_names, records

SHOWN, LINKED, FEEDERS = 8, 6, 2
LEAST_SHARE = 0.02


def effects(run: Run, _: Gallery) -> Values:
    heads = run.table("roles/heads").assign(exact=run.table("describe/heads")["exact"])
    heads = heads.dropna(subset="effect")
    # The largest effects are often all in the first layer, which would hide the rest.
    direct = heads.assign(direct=heads["effect"] * heads["direct_share"])
    chosen = pd.concat([heads.nlargest(SHOWN // 2 + 1, "effect"), direct.nlargest(SHOWN, "direct")])
    chosen = chosen.drop_duplicates("name").head(SHOWN)
    leaders = pd.concat([heads.nlargest(1, "effect"), direct.nlargest(1, "direct")])
    return {
        "rows": records(chosen.sort_values("effect", ascending=False, kind="stable")),
        "leaders": records(leaders.drop_duplicates("name")),
    }


def links(run: Run, _: Gallery) -> Values:
    """By target head, since the largest shares overall tend to come from one early head."""
    every, heads = run.table("describe/links"), run.table("roles/heads")
    every = every.assign(feeder=head_names(every, "from_"), name=head_names(every, "to_"))
    every = every[every["share"] >= LEAST_SHARE].sort_values(
        "share", ascending=False, kind="stable"
    )
    later = heads[heads["name"].isin(every["name"])]
    induction = later[later["role"] == "induction"].nlargest(LINKED // 2, "induction")
    targets = pd.concat([induction, later.nlargest(LINKED, "effect")]).drop_duplicates("name")
    feeders = every.groupby(["name", "kind"]).head(FEEDERS)
    scores = run.table("composition/scores")
    on_keys = scores.loc[scores["kind"] == "K", "score"]
    return {
        "least_share": LEAST_SHARE,
        "targets": records(targets.head(LINKED)),
        "feeders": {key: records(rows) for key, rows in feeders.groupby(["name", "kind"])},
        "metrics": {"max_k_composition": on_keys.max()},
    }
