"""Whether a head of one run is the same head in the other."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qkov.circuits.architecture import Architecture
from qkov.commands.comparing.snapshot import Snapshot
from qkov.store.tensors import load_tensors

RELATED = 0.25  # the mean cosine between heads that were trained apart is close to 0
LEAST_NORM = 1e-30  # so that a head of zeros has a cosine of 0


@dataclass(frozen=True)
class Kinship:
    same_model: bool
    heads_correspond: bool
    reason: str = ""


def _unmatched(reason: str) -> Kinship:
    return Kinship(same_model=False, heads_correspond=False, reason=reason)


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
        return _unmatched("a model with no layers has no heads")
    if _shape(a.arch) != _shape(b.arch):
        return _unmatched(f"A has {_shape(a.arch)}, and B has {_shape(b.arch)}")
    weights_a = a.weights()
    weights_b = b.weights()
    if weights_a is None or weights_b is None:
        return _unmatched("the weights that would match them up are not in DVC's cache")
    cosine = _mean_cosine(weights_a, weights_b, a.arch.n_heads)
    related = cosine >= RELATED
    verdict = "related, as checkpoints of one run are" if related else "unrelated"
    reason = f"their weights are {verdict} (mean cosine {cosine:.2f})"
    return Kinship(same_model=False, heads_correspond=related, reason=reason)
