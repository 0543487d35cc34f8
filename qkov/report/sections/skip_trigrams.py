"""The most notable skip-trigrams, and rows for the user's own tokens."""

import pandas as pd

from qkov.core.run import Run, records
from qkov.report.gallery import Gallery
from qkov.report.markdown import Section, counted, listing, number, table
from qkov.report.tokens import code, codes

SHOWN = 16
TRUST = ["QK trust:", "OV trust:"]


def trust_cells(run: Run, name: str) -> list[str]:
    trust = run.table("paths/trust").set_index("name").loc[name]
    return [number(trust["qk_trust"]), number(trust["ov_trust"])]


def with_trust(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """Adds `qk_weight` and `ov_weight`: the head's trust, where no trust or less counts as 0."""
    trust = run.table("paths/trust").set_index("name")
    weights = {f"{side}_weight": rows["name"].map(trust[f"{side}_trust"]) for side in ("qk", "ov")}
    return rows.assign(
        **{key: w.astype(float).fillna(0).clip(lower=0) for key, w in weights.items()}
    )


def _notable(run: Run) -> pd.DataFrame:
    rows = with_trust(run, run.table("tables/skip_trigrams"))
    # QK scores are on each head's own scale, so a row counts by its standing within its head.
    # OV entries are comparable, and keep out the heads whose pushes are too faint to matter.
    standing = rows["score"] / rows.groupby("name")["score"].transform("max")
    rows["order"] = standing * rows["ov"] * rows["qk_weight"] * rows["ov_weight"]
    rows = rows.sort_values("order", ascending=False, kind="stable").drop_duplicates("source_id")
    per_head = -(-SHOWN // max(1, rows["name"].nunique())) + 1
    return rows.groupby("name").head(per_head).head(SHOWN)


def _top(rows: pd.DataFrame, row: pd.Series, count: int = 3) -> str:
    chosen = rows[
        (rows[["layer", "head", "source_id"]] == row[["layer", "head", "source_id"]]).all(axis=1)
    ]
    return codes(chosen["token"].head(count))


def skip_trigrams(run: Run, _: Gallery) -> Section:
    every, best = run.table("tables/skip_trigrams"), _notable(run)
    about = run.about("tables/skip_trigrams")
    wanted = {column: best[column].tolist() for column in ("layer", "head", "source_id")}
    qk, ov = (run.rows(f"tables/{side}", **wanted, rank=[1, 2, 3]) for side in ("qk", "ov"))
    rows = [
        [
            row["name"],
            code(row["source"]),
            _top(qk, row),
            _top(ov, row),
            row.fillna("")["pattern"],
            *trust_cells(run, row["name"]),
        ]
        for _, row in best.iterrows()
    ]
    counts = every["pattern"].value_counts().sort_index()
    kinds = listing(f"{pattern} ({count:,})" for pattern, count in counts.items())
    params = about["params"]["tables"]
    blocks = [
        "A head that stands on a *destination* looks back at a *source* (its QK circuit) and "
        "raises an *output* (its OV circuit). Each row fixes a source. Every destination has a "
        "softmax of its own, so a top destination is a hint, not a ranking of where the head "
        "really looks.",
        f"The tables hold the top {params['top_k']} for {counted(about['sources'], 'source')} in "
        f"{counted(about['heads'], 'head')}, by the `{params['ranking']}` ranking. Of the "
        f"{len(every):,} notable skip-trigrams, {counts.sum():,} copy: {kinds}. These stand "
        "highest once each head's trust is weighed in:",
        table(["Head", "Source", "Destinations", "Outputs", "Copy pattern", *TRUST], rows),
    ]
    return Section(
        "Skip-trigrams", blocks, metrics={"notable_copying": counts.sum() / max(1, len(every))}
    )


def examples(run: Run, _: Gallery) -> Section | None:
    tokens, qk, ov = (run.table(f"examples/{name}") for name in ("tokens", "qk", "ov"))
    if tokens.empty:
        return None
    firsts = with_trust(run, ov[ov["rank"] == 1])
    firsts["order"] = firsts["score"] * firsts["ov_weight"] * (0.25 + firsts["qk_weight"])
    firsts = firsts.sort_values("order", ascending=False, kind="stable")
    rows, split = [], []
    for text, pieces in tokens.groupby("text", sort=False):
        if len(pieces) > 1:
            split.append(f"{code(str(text))} into {codes(pieces['source'])}")
        for piece in records(pieces):
            for _, row in (
                firsts[firsts["source_id"] == piece.source_id]
                .head(3 if len(pieces) == 1 else 1)
                .iterrows()
            ):
                rows.append(
                    [
                        code(piece.source),
                        row["name"],
                        _top(qk, row, 4),
                        _top(ov, row, 4),
                        *trust_cells(run, row["name"]),
                    ]
                )
    blocks = [
        "For each of `examples.tokens`, the heads that write most strongly when they read it, "
        "weighed by trust. `data/examples/` has every head.",
        f"This model splits {'; '.join(split)}. Each piece has a row." * bool(split),
        table(["Source", "Head", "Destinations", "Outputs", *TRUST], rows),
    ]
    return Section("Your tokens", blocks)
