"""Whether a head of one run is the same head in the other."""

from dataclasses import dataclass

import numpy as np

from qkov.commands.comparing.snapshot import WEIGHTS, Snapshot
from qkov.store.tensors import load_tensors

RELATED = 0.25  # the mean cosine between heads that were trained apart is close to 0


@dataclass(frozen=True)
class Kinship:
    same_model: bool
    heads_correspond: bool
    reason: str = ""


def _mean_cosine(a: Snapshot, b: Snapshot) -> float:
    """Between the W_O of heads in the same place, a layer at a time."""
    cosines = []
    for layers in zip(
        *(load_tensors(run.files[WEIGHTS], numpy=True)["W_O"] for run in (a, b)), strict=True
    ):
        x, y = (layer.reshape(a.arch.n_heads, -1) for layer in layers)
        norms = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
        cosines.append((x * y).sum(1) / np.maximum(norms, 1e-30))
    return float(np.mean(cosines))


def kinship(a: Snapshot, b: Snapshot) -> Kinship:
    """Equal shapes are not enough: L0H1 of one training run says nothing about another's."""
    x, y = a.arch, b.arch
    unnamed = {"name": "", "revision": ""}
    if x.source | unnamed == y.source | unnamed:
        return Kinship(True, True)
    if not (x.n_layers and y.n_layers):
        return Kinship(False, False, "a model with no layers has no heads")
    shapes = [f"{m.n_layers} × {m.n_heads} heads of {m.d_head} × {m.d_model}" for m in (x, y)]
    if shapes[0] != shapes[1]:
        return Kinship(False, False, f"A has {shapes[0]}, and B has {shapes[1]}")
    if WEIGHTS not in a.files or WEIGHTS not in b.files:
        return Kinship(False, False, "the weights that would match them up are not in DVC's cache")
    cosine = _mean_cosine(a, b)
    related = cosine >= RELATED
    verdict = "related, as checkpoints of one run are" if related else "unrelated"
    return Kinship(False, related, f"their weights are {verdict} (mean cosine {cosine:.2f})")
