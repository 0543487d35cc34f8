"""Heads whose role or scores moved."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qkov import catalogue
from qkov.commands.comparing.snapshot import Snapshot
from qkov.store.run import head_names

ROLES = "roles/heads"
LEAST_MOVE = 0.005  # scores lie within -1..1, and are shown to two places


@dataclass(frozen=True)
class HeadChanges:
    have_roles: bool  # in both runs. If not, `counts` and `roles` are empty
    counts: pd.DataFrame  # role, a, b
    roles: pd.DataFrame  # name, a, b, evidence: only those that changed
    scores: pd.DataFrame  # name, score, a, b, moved: every one, the largest move first

    @property
    def moved(self) -> pd.DataFrame:
        return self.scores[self.scores["moved"] >= LEAST_MOVE]


def _by_name(run: Snapshot, table: str) -> pd.DataFrame:
    heads = run.table(table)
    return heads.set_index(head_names(heads))


def _all_roles(heads: pd.DataFrame) -> "pd.Series[str]":
    also = heads["also"].fillna("")
    return heads["role"].where(also == "", heads["role"] + ", " + also)


def _role_counts(in_a: pd.DataFrame, in_b: pd.DataFrame) -> pd.DataFrame:
    counts = pd.DataFrame({"a": in_a["role"].value_counts(), "b": in_b["role"].value_counts()})
    return counts.fillna(0).astype(int).sort_index().reset_index(names="role")


def _changed_roles(in_a: pd.DataFrame, in_b: pd.DataFrame) -> pd.DataFrame:
    """A head that has lost every role is shown with the evidence that it had."""
    evidence = in_b["evidence"].where(in_b["evidence"] != "", "was: " + in_a["evidence"])
    roles = pd.DataFrame({"a": _all_roles(in_a), "b": _all_roles(in_b), "evidence": evidence})
    return roles[roles["a"] != roles["b"]].reset_index(names="name")


def _scores(run: Snapshot, side: str) -> pd.DataFrame:
    """A run's scores, from the stages that made them: the copies in roles/heads may be stale."""
    rows = []
    for table, columns in catalogue.scores().items():
        if run.has(table):
            for score, values in _by_name(run, table).filter(columns).items():
                rows += [(head, score, value) for head, value in values.items()]
    return pd.DataFrame(rows, columns=["name", "score", side]).astype({side: float})


def _score_moves(a: Snapshot, b: Snapshot) -> pd.DataFrame:
    """A score that is null in only one run has moved further than any other."""
    scores = _scores(a, side="a").merge(_scores(b, side="b"), on=["name", "score"])
    null_on_one_side = scores["a"].isna() != scores["b"].isna()
    distance = (scores["b"] - scores["a"]).abs().fillna(0)
    scores["moved"] = np.where(null_on_one_side, np.inf, distance)
    return scores.sort_values("moved", ascending=False, kind="stable")


def compare_heads(a: Snapshot, b: Snapshot, correspond: bool) -> HeadChanges:
    """Unless the heads correspond, only the counts of their roles can be compared."""
    counts = pd.DataFrame(columns=["role", "a", "b"])
    roles = pd.DataFrame(columns=["name", "a", "b", "evidence"])
    scores = pd.DataFrame(columns=["name", "score", "a", "b", "moved"])
    have_roles = a.has(ROLES) and b.has(ROLES)
    if have_roles:
        in_a = _by_name(a, ROLES)
        in_b = _by_name(b, ROLES)
        counts = _role_counts(in_a, in_b)
        if correspond:
            roles = _changed_roles(in_a, in_b)
    if correspond:
        scores = _score_moves(a, b)
    return HeadChanges(have_roles, counts, roles, scores)
