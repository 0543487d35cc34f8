"""Every head's copy score, beside TransformerLens's FactoredMatrix."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from benchmarks.inputs import spread
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from qkov.core.architecture import Architecture
from qkov.core.eigen import copy_score, ov_eigenvalues, round_trip
from qkov.core.factors import Factors
from qkov.core.heads import Head


def lines(quick: bool) -> Iterator[Line]:
    heads = Architecture.load().heads()
    sampled = spread(heads, 2 if quick else 48)
    ours, peer = measure(with_qkov), measure(with_lens, sampled)
    scores = torch.stack([ours.answer[head] for head in sampled]).float()
    agrees = torch.allclose(scores, peer.answer, atol=1e-3)
    peer = replace(peer, seconds=peer.seconds * len(heads) / len(sampled))
    work = f"Copy scores, {len(heads)} heads"
    note = f"peer timed on {len(sampled)} heads, one at a time, and scaled"
    yield Line(work, "FactoredMatrix.eigenvalues", ours, peer, "faster", 10, agrees, note)


def with_qkov() -> Timed:
    factors = Factors.load()
    weights = factors.weights

    def scores() -> Tensor:
        trips = {kind: round_trip(weights.W_U, E) for kind, E in factors.embeddings.items()}
        layers = zip(factors.layer_embedding, weights.W_V, weights.W_O, strict=True)
        values = [ov_eigenvalues(trips[kind], W_V, W_O) for kind, W_V, W_O in layers]
        return copy_score(torch.stack(values))

    return timed(scores)


def with_lens(heads: list[Head]) -> Timed:
    from transformer_lens import FactoredMatrix

    factors = Factors.load()
    weights = factors.weights

    def score(head: Head) -> Tensor:
        OV = FactoredMatrix(weights.W_V[head], weights.W_O[head])
        values: Tensor = (factors.E(head.layer) @ OV @ weights.W_U).eigenvalues
        return values.sum().real / values.abs().sum()

    return timed(lambda: torch.stack([score(head) for head in heads]))
