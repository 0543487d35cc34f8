"""Whether two runs' heads correspond and, if they do, those whose role or scores moved."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from qkov import catalogue
from qkov.circuits.architecture import Architecture
from qkov.commands.comparing.snapshot import Snapshot
from qkov.store.run import head_names
from qkov.store.tensors import load_tensors

RELATED = 0.25  # the mean cosine between heads that were trained apart is close to 0
LEAST_NORM = 1e-30  # so that a head of zeros has a cosine of 0
ROLES = "roles/heads"
LEAST_MOVE = 0.005  # scores lie within -1..1, and are shown to two places


@dataclass(frozen=True)
class Kinship:
    """Whether a head of one run is the same head in the other."""

    same_model: bool = False
    heads_correspond: bool = False
    reason: str = ""


def _identity(arch: Architecture) -> dict[str, str]:
    """The commit or the hash of a model's files, whatever it was called."""
    return {key: value for key, value in arch.source.items() if key not in ("name", "revision")}


def _shape(arch: Architecture) -> str:
    return f"{arch.n_layers} × {arch.n_heads} heads of {arch.d_head} × {arch.d_model}"


def _mean_cosine(weights_a: Path, weights_b: Path, n_heads: int) -> float:
    """The mean cosine between the W_O of heads in the same place, a layer at a time."""
    layers_a = load_tensors(weights_a, numpy=True)["W_O"]
    layers_b = load_tensors(weights_b, numpy=True)["W_O"]
    cosines = []
    for layer_a, layer_b in zip(layers_a, layers_b, strict=True):
        heads_a = layer_a.reshape(n_heads, -1)
        heads_b = layer_b.reshape(n_heads, -1)
        norms = np.linalg.norm(heads_a, axis=1) * np.linalg.norm(heads_b, axis=1)
        cosines.append((heads_a * heads_b).sum(axis=1) / np.maximum(norms, LEAST_NORM))
    return float(np.mean(cosines))


def kinship(a: Snapshot, b: Snapshot) -> Kinship:
    """Whether heads correspond. Equal shapes are not enough: two trainings' L0H1 are unrelated."""
    if _identity(a.arch) == _identity(b.arch):
        return Kinship(same_model=True, heads_correspond=True)
    if not (a.arch.n_layers and b.arch.n_layers):
        return Kinship(reason="a model with no layers has no heads")
    if _shape(a.arch) != _shape(b.arch):
        return Kinship(reason=f"A has {_shape(a.arch)}, and B has {_shape(b.arch)}")
    weights_a = a.weights()
    weights_b = b.weights()
    if weights_a is None or weights_b is None:
        return Kinship(reason="the weights that would match them up are not in DVC's cache")
    cosine = _mean_cosine(weights_a, weights_b, a.arch.n_heads)
    related = cosine >= RELATED
    verdict = "related, as checkpoints of one run are" if related else "unrelated"
    reason = f"their weights are {verdict} (mean cosine {cosine:.2f})"
    return Kinship(heads_correspond=related, reason=reason)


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
