"""How far each head's tables can be read. The report and the explorer both go by this."""

import pandas as pd

from qkov.measures.thresholds import DESCRIBED, SUPPRESSES
from qkov.store.run import Run

# Why the tokens at the top of a head's OV table are noise.
INDIRECT = "indirect"  # the later layers make something else of what it writes
SUPPRESSING = "suppressing"  # it lowers one token, and so raises all others a little

# It acts as a part of the embedding, so nearly every answer needs it. That is never a finding.
EMBEDDING_MLP = "MLP0"


def output_noise(run: Run) -> "pd.Series[str]":
    """By each head's name, the reason why its top outputs are noise, or "" if they are not."""
    heads = run.table("roles/heads").set_index("name")
    reasons = pd.Series("", heads.index, name="output_noise")
    reasons[heads["copy_score"] <= SUPPRESSES] = SUPPRESSING
    reasons[heads["row_trust"] < DESCRIBED] = INDIRECT
    return reasons


def without_noisy_outputs(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """Only the rows of heads whose top outputs mean something."""
    return rows[rows["name"].map(output_noise(run)) == ""]


def with_trust(run: Run, rows: pd.DataFrame, ranking: str = "raw") -> pd.DataFrame:
    """Adds each row's head's `ov_trust` and `direct_share`, and the `qk_trust` of this ranking."""
    heads = run.table("roles/heads").set_index("name")
    if ranking == "fitted":
        heads = heads.assign(qk_trust=heads["trust"])
    return rows.join(heads[["qk_trust", "ov_trust", "direct_share"]], on="name")


def trust_weight(trust: "pd.Series[float]") -> "pd.Series[float]":
    """A factor to rank rows by. A trust that is unknown or negative counts as 0."""
    return trust.astype(float).fillna(0).clip(lower=0)
