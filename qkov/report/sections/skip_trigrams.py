"""The most notable skip-trigrams, and rows for the user's own tokens."""

from typing import Any

import pandas as pd

from qkov.core.heads import DESCRIBED, DIRECT
from qkov.core.run import Run, records
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.sections.trust import with_trust

SHOWN, EACH_KIND = 6, {"other": 6, "finishes a word": 2, "copies": 2}
LEAST_ATTENTION = 0.3
PLACE = ["layer", "head", "source_id"]


def _weight(trust: "pd.Series[float]") -> "pd.Series[float]":
    """No trust, or less, counts as 0."""
    return trust.astype(float).fillna(0).clip(lower=0)


def _kind(source: str, dest: str, out: str) -> str:
    source, dest, out = (token.strip().lower() for token in (source, dest, out))
    if source.startswith(dest + out[:1]) or source == dest + out:
        return "finishes a word"
    return "copies" if source[:4] == out[:4] else "other"


def _at_work(run: Run) -> pd.DataFrame:
    """Each from a head of its own, and about words: a bracket that closes is shown only once."""
    rows = with_trust(run, run.table("describe/examples"))
    # A suppressing head helps every other token a little, which is no skip-trigram.
    suppressors = run.table("roles/heads").query("copy_score < -0.5")["name"]
    rows = rows[(rows["attention"] >= LEAST_ATTENTION) & ~rows["name"].isin(suppressors)]
    rows = _readable(rows).sort_values("gain", ascending=False, kind="stable")
    kinds = list(map(_kind, rows["source"], rows["dest"], rows["out"]))
    rows = rows.assign(kind=kinds).drop_duplicates("source_id").drop_duplicates("out_id")
    is_word = rows["source"].str.fullmatch(r" [^\W\d]{2,}") & rows["out"].str.contains(
        r"[^\W\d]{2}"
    )
    rows = rows[is_word | ((~is_word).cumsum() == 1)].drop_duplicates(["name", "kind"])
    return pd.concat([rows[rows["kind"] == kind].head(most) for kind, most in EACH_KIND.items()])


def _readable(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the heads whose outputs mean nothing. With no effects measured, all stay."""
    return rows[~(rows["direct_share"] < DIRECT)]


def _notable(run: Run, ranking: str) -> pd.DataFrame:
    rows = _readable(with_trust(run, run.table("tables/skip_trigrams"), ranking))
    rows = rows[(rows[["qk_trust", "ov_trust"]] >= DESCRIBED).all(axis=1)].copy()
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
    tokens, qk, ov = (run.table(f"examples/{name}") for name in ("tokens", "qk", "ov"))
    firsts = _readable(with_trust(run, ov[ov["rank"] == 1], qk.attrs["ranking"])).copy()
    # For a token that a head ignores, its row is faint beside its notable ones, and is noise.
    usual = run.table("tables/skip_trigrams").groupby("name")["ov"].median()
    firsts = firsts[~(firsts["score"] < 0.8 * firsts["name"].map(usual).astype(float))].copy()
    qk_weight, ov_weight = _weight(firsts["qk_trust"]), _weight(firsts["ov_trust"])
    firsts["order"] = firsts["score"] * ov_weight * (0.25 + qk_weight)
    firsts = firsts.sort_values("order", ascending=False, kind="stable")
    texts, best = dict(list(tokens.groupby("text", sort=False))), []
    for pieces in texts.values():
        most = 2 if len(pieces) == 1 else 1
        for source in pieces["source_id"]:
            best += records(firsts[firsts["source_id"] == source].head(most))
    return {
        "split": {text: pieces["source"] for text, pieces in texts.items() if len(pieces) > 1},
        "rows": [(row, _tokens(qk, row)[:4], _tokens(ov, row)[:4]) for row in best],
    }
