"""Every head's copy score, beside TransformerLens's FactoredMatrix."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from benchmarks.inputs import spread
from benchmarks.lines import Line
from benchmarks.processes import Timed, measure, timed
from qkov.circuits.architecture import Architecture
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors


def lines(quick: bool) -> Iterator[Line]:
    heads = Architecture.load().heads()
    sampled = spread(heads, 2 if quick else 48)
    ours = measure(with_qkov)
    peer = measure(with_lens, sampled)
    scores = torch.tensor([ours.answer[head] for head in sampled])
    agrees = torch.allclose(scores, peer.answer, atol=1e-3)
    peer = replace(peer, seconds=peer.seconds * len(heads) / len(sampled))
    work = f"Copy scores, {len(heads)} heads"
    note = f"peer timed on {len(sampled)} heads, one at a time, and scaled"
    yield Line(work, "FactoredMatrix.eigenvalues", ours, peer, "faster", 10, agrees, note)


def with_qkov() -> Timed:
    factors = Factors.load()
    return timed(lambda: {head: factors.ov(head).copy_score() for head in factors.arch.heads()})


def with_lens(heads: list[Head]) -> Timed:
    from transformer_lens import FactoredMatrix

    factors = Factors.load()
    weights = factors.weights

    def score(head: Head) -> Tensor:
        OV = FactoredMatrix(weights.W_V[weights.group(head)], weights.W_O[head])
        values: Tensor = (factors.E(head.layer).vectors @ OV @ weights.W_U).eigenvalues
        return values.sum().real / values.abs().sum()

    return timed(lambda: torch.stack([score(head) for head in heads]))
