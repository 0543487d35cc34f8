"""Heads whose role or scores moved."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qkov import catalogue
from qkov.commands.comparing.snapshot import Snapshot
from qkov.store.run import head_names

LEAST_MOVE = 0.005  # scores lie within -1..1, and are shown to two places


@dataclass(frozen=True)
class HeadChanges:
    counts: pd.DataFrame  # role, a, b
    roles: pd.DataFrame  # name, a, b, evidence: only those that changed
    scores: pd.DataFrame  # name, score, a, b, moved: every one, the largest move first

    @property
    def moved(self) -> pd.DataFrame:
        return self.scores[self.scores["moved"] >= LEAST_MOVE]


def _roles(heads: pd.DataFrame) -> "pd.Series[str]":
    also = heads["also"].fillna("")
    return heads["role"].where(also == "", heads["role"] + ", " + also)


def _scores(run: Snapshot) -> pd.DataFrame:
    """From the stages that made them: roles/heads has copies, but is stale until it is rerun."""
    rows = []
    for name, columns in catalogue.scores().items():
        if f"{name}.parquet" in run.files:
            table = run.table(name)
            scores = table.set_index(head_names(table)).filter(columns)
            rows += [(head, score, x) for score in scores for head, x in scores[score].items()]
    return pd.DataFrame(rows, columns=["name", "score", "value"]).astype({"value": float})


def compare_heads(a: Snapshot, b: Snapshot, correspond: bool) -> HeadChanges:
    x, y = (t.set_index(head_names(t)) for t in (a.table("roles/heads"), b.table("roles/heads")))
    counts = pd.DataFrame({"a": x["role"].value_counts(), "b": y["role"].value_counts()})
    counts = counts.fillna(0).astype(int).sort_index().reset_index(names="role")
    scores = _scores(a).merge(_scores(b), on=["name", "score"])
    if not correspond:
        x, y, scores = x.iloc[:0], y.iloc[:0], scores.iloc[:0]
    evidence = y["evidence"].where(y["evidence"] != "", "was: " + x["evidence"])
    roles = pd.DataFrame({"a": _roles(x), "b": _roles(y), "evidence": evidence})
    scores = scores.rename(columns={"value_x": "a", "value_y": "b"})
    on_one_side = scores["a"].isna() != scores["b"].isna()
    scores["moved"] = np.where(on_one_side, np.inf, (scores["b"] - scores["a"]).abs().fillna(0))
    return HeadChanges(
        counts,
        roles[roles["a"] != roles["b"]].reset_index(names="name"),
        scores.sort_values("moved", ascending=False, kind="stable"),
    )
