"""Rows for the user's own tokens."""

import pandas as pd

from qkov.measures.thresholds import DESCRIBED, DIRECT
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values
from qkov.report.ordering import highest_first
from qkov.report.reliability import trust_weight, with_trust, without_noisy_outputs
from qkov.report.sections.skip_trigrams import ROW_KEY, is_copy, tokens_in
from qkov.store.run import Run, records

TOKENS_SHOWN = 3  # destinations, and outputs, in each row
COPY_RANKS = 3  # a head copies a token that is among so many of its top outputs
LEAST_QK_TRUST = 0.3  # below it, a head's top destinations are noise
UNTRUSTED_WEIGHT = 0.25  # what a row still counts for, if its destinations have no trust


def _copies(rows: pd.DataFrame, ov: pd.DataFrame) -> "pd.Series[bool]":
    """Whether each row's head raises the row's source."""
    top_outputs = ov[ov["rank"] <= COPY_RANKS].groupby(ROW_KEY)["token"].agg(list).to_dict()
    copies = []
    for row in records(rows):
        outputs = top_outputs[row.layer, row.head, row.source_id]
        copies.append(any(is_copy(row.source, output) for output in outputs))
    return pd.Series(copies, rows.index, dtype=bool)


def _is_strong(run: Run, rows: pd.DataFrame) -> "pd.Series[bool]":
    """For a token that a head ignores, its row is faint beside its notable ones, and is noise."""
    usual = run.table("tables/skip_trigrams").groupby("name")["ov"].median()
    is_loud = rows["score"] >= rows["name"].map(usual).astype(float)
    # Beside MLPs, the top entries of a head that writes for later layers are noise too.
    is_indirect = (rows["direct_share"] < DIRECT) & (not run.arch.attention_only)
    return is_loud & (rows["ov_trust"] >= DESCRIBED) & ~is_indirect


def _best_rows(run: Run) -> pd.DataFrame:
    """For each token, the best head that copies it, and the best that raises something else."""
    ov = run.table("examples/ov")
    rows = without_noisy_outputs(run, ov[ov["rank"] == 1])
    rows = with_trust(run, rows, run.about("examples/qk")["ranking"])
    qk_weight = UNTRUSTED_WEIGHT + trust_weight(rows["qk_trust"])
    merit = rows["score"] * trust_weight(rows["ov_trust"]) * qk_weight
    rows = rows.assign(merit=merit, copies=_copies(rows, ov))
    rows = rows[rows["copies"] | _is_strong(run, rows)]
    return highest_first(rows, "merit").drop_duplicates(["source_id", "copies"])


def examples(run: Run, _: Gallery) -> Values:
    tokens = run.table("examples/tokens")
    best = _best_rows(run)
    rows = []
    for source in tokens["source_id"].unique():
        for row in records(best[best["source_id"] == source]):
            destinations = tokens_in(run.table("examples/qk"), row)
            outputs = tokens_in(run.table("examples/ov"), row)
            rows.append((row, destinations[:TOKENS_SHOWN], outputs[:TOKENS_SHOWN]))
    pieces_by_text = tokens.groupby("text", sort=False)["source"]
    return {
        "split": {text: pieces for text, pieces in pieces_by_text if len(pieces) > 1},
        "least_trust": LEAST_QK_TRUST,
        "rows": rows,
    }
