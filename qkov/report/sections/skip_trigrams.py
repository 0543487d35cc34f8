"""The most notable skip-trigrams, and rows for the user's own tokens."""

from typing import Any

import pandas as pd

from qkov.measures.thresholds import DESCRIBED, DIRECT, SUPPRESSES
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.sections.trust import with_trust
from qkov.store.run import Run, records

SHOWN, EACH_KIND = 4, {"other": 5, "finishes a word": 1, "copies": 1}
LEAST_ATTENTION, MOSTLY_DIRECT = 0.3, 0.5
LEAST_QK_TRUST = 0.3  # below it, a head's top destinations are noise
PLACE = ["layer", "head", "source_id"]


def _weight(trust: "pd.Series[float]") -> "pd.Series[float]":
    """No trust, or less, counts as 0."""
    return trust.astype(float).fillna(0).clip(lower=0)


def _is_alike(source: str, tokens: list[str]) -> bool:
    start = source.strip().lower()[:4]
    return any(token.strip().lower()[:4] == start for token in tokens[:3])


def _kind(source: str, dest: str, out: str) -> str:
    source, dest, out = (token.strip().lower() for token in (source, dest, out))
    if source.startswith(dest + out[:1]) or source == dest + out:
        return "finishes a word"
    return "copies" if _is_alike(source, [out]) else "other"


def _at_work(run: Run) -> pd.DataFrame:
    """Each from a head of its own, and about words: a bracket that closes is shown only once."""
    rows = _readable(run, run.table("describe/examples"))
    rows = rows[rows["attention"] >= LEAST_ATTENTION].sort_values(
        "gain", ascending=False, kind="stable"
    )
    kinds = list(map(_kind, rows["source"], rows["dest"], rows["out"]))
    rows = rows.assign(kind=kinds).drop_duplicates("source_id").drop_duplicates("out_id")
    is_word = rows["source"].str.fullmatch(r" [^\W\d]{2,}") & rows["out"].str.contains(
        r"[^\W\d]{2}"
    )
    rows = rows[is_word | ((~is_word).cumsum() == 1)].drop_duplicates(["name", "kind"])
    return pd.concat([rows[rows["kind"] == kind].head(most) for kind, most in EACH_KIND.items()])


def _readable(run: Run, rows: pd.DataFrame, ranking: str = "raw") -> pd.DataFrame:
    """With their trust, and without the heads whose top outputs mean nothing.

    Those write mostly for later layers, or lower one token and so raise all others a little.
    """
    suppressors = run.table("roles/heads").query(f"copy_score <= {SUPPRESSES}")["name"]
    rows = with_trust(run, rows[~rows["name"].isin(suppressors)], ranking)
    return rows[~(rows["direct_share"] < DIRECT)]


def _notable(run: Run, ranking: str) -> pd.DataFrame:
    rows = _readable(run, run.table("tables/skip_trigrams"), ranking)
    rows = rows[(rows[["qk_trust", "ov_trust"]] >= DESCRIBED).all(axis=1)]
    rows = rows[~(rows["direct_share"] < MOSTLY_DIRECT)]
    rows = rows[rows["source"].str.fullmatch(r" [^\W\d]{4,}")].copy()
    # QK scores are on each head's own scale, so a row counts by its standing within its head.
    # OV entries are comparable, and keep out the heads whose pushes are too faint to matter.
    standing = rows["score"] / rows.groupby("name")["score"].transform("max")
    rows["order"] = standing * rows["ov"] * _weight(rows["qk_trust"]) * _weight(rows["ov_trust"])
    rows = rows.sort_values("order", ascending=False, kind="stable").drop_duplicates("source_id")
    per_head = -(-SHOWN // max(1, rows["name"].nunique()))
    return rows.groupby("name").head(per_head).head(SHOWN)


def _tokens(table: pd.DataFrame, row: Any) -> list[str]:
    """Those of the row's head and source, best first."""
    own = (table[PLACE] == [row.layer, row.head, row.source_id]).all(axis=1)
    return table.loc[own, "token"].tolist()


def skip_trigrams(run: Run, _: Gallery) -> Values:
    every, about = run.table("tables/skip_trigrams"), run.about("tables/skip_trigrams")
    best = _notable(run, about["ranking"])
    wanted = {column: best[column].tolist() for column in PLACE}
    qk, ov = (run.rows(f"tables/{side}", **wanted, rank=[1, 2, 3]) for side in ("qk", "ov"))
    return {
        "about": about,
        "ranking": about["ranking"],
        "at_work": records(_at_work(run)),
        "rows": [(row, _tokens(qk, row), _tokens(ov, row)) for row in records(best)],
        "metrics": {"notable_copying": every["pattern"].count() / max(1, len(every))},
    }


def examples(run: Run, _: Gallery) -> Values:
    """For each token, the best head that copies it, and the best that raises something else."""
    tokens, qk, ov = (run.table(f"examples/{name}") for name in ("tokens", "qk", "ov"))
    firsts = _readable(run, ov[ov["rank"] == 1], qk.attrs["ranking"])
    firsts = firsts.assign(
        order=firsts["score"] * _weight(firsts["ov_trust"]) * (0.25 + _weight(firsts["qk_trust"]))
    )
    raised = ov.groupby(PLACE)["token"].agg(list)
    copies = [_is_alike(x.source, raised[x.layer, x.head, x.source_id]) for x in records(firsts)]
    # For a token that a head ignores, its row is faint beside its notable ones, and is noise.
    usual = run.table("tables/skip_trigrams").groupby("name")["ov"].median()
    is_strong = firsts["score"] >= firsts["name"].map(usual).astype(float)
    is_strong &= firsts["ov_trust"] >= DESCRIBED
    firsts = firsts.assign(copies=copies)[is_strong | pd.Series(copies, firsts.index, bool)]
    firsts = firsts.sort_values("order", ascending=False, kind="stable").drop_duplicates(
        ["source_id", "copies"]
    )
    texts = dict(list(tokens.groupby("text", sort=False)))
    best = [
        row
        for x in tokens["source_id"].unique()
        for row in records(firsts[firsts["source_id"] == x])
    ]
    return {
        "split": {text: pieces["source"] for text, pieces in texts.items() if len(pieces) > 1},
        "least_trust": LEAST_QK_TRUST,
        "rows": [(row, _tokens(qk, row)[:4], _tokens(ov, row)[:4]) for row in best],
    }
