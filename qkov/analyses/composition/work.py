"""How much of what one head writes another reads: |A B| / (|A| |B|), in Frobenius norm."""

from collections.abc import Iterator

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.composition.params import CompositionParams
from qkov.analyses.composition.schema import SCORES
from qkov.circuits.arrays import times
from qkov.circuits.weights import Weights, repeat_groups
from qkov.store.table import PAIR, Rows, long_form

Matrices = Float[Tensor, "heads d_model d_head"]
Scores = Float[Tensor, "layer head layer head"]


def facing(near: Matrices, far: Matrices) -> Matrices:
    """A stand-in of unit norm for near @ far.T, in a product that meets it on the `near` side.

    With far = QR, the orthonormal Q changes no norm, so it can be dropped. Reordering the
    factors, which is allowed inside a recording, would change the norm.
    """
    R = torch.linalg.qr(far, mode="r").R
    stand_in = (R @ near.mT).mT
    unit: Tensor = stand_in / torch.linalg.matrix_norm(stand_in, keepdim=True)
    return unit


def pair_scores(writers: Matrices, readers: Matrices) -> Float[Tensor, "writer reader"]:
    """Every writer against every reader, both from `facing`, in one matrix product."""
    d_head = writers.shape[-1]
    product: Tensor = times(writers.mT.flatten(0, 1), readers.mT.flatten(0, 1).T)
    squares = product.square_().view(len(writers), d_head, len(readers), d_head)
    return squares.sum(dim=1).sum(dim=-1).sqrt()


def composition_scores(kind: str, W_Q: Tensor, W_K: Tensor, W_V: Tensor, W_O: Tensor) -> Scores:
    """Q-, K- or V-composition of each head into later ones. The rest, and zero heads, are NaN."""
    near = {"Q": W_Q, "K": W_K, "V": W_V}[kind]  # which reads what the earlier head wrote
    far = {"Q": W_K, "K": W_Q, "V": W_O.mT}[kind]  # the other half of the later head's circuit
    n_layers, n_heads = W_Q.shape[:2]
    scores = torch.full((n_layers, n_heads, n_layers, n_heads), torch.nan)
    writers = []
    for later in range(1, n_layers):
        writers.append(facing(W_O[later - 1].mT, repeat_groups(W_V[later - 1], n_heads)))
        readers = facing(repeat_groups(near[later], n_heads), repeat_groups(far[later], n_heads))
        for earlier in range(later):
            scores[earlier, :, later] = pair_scores(writers[earlier], readers)
    return scores


def random_scores(d_model: int, d_head: int, count: int) -> Float[Tensor, "count count"]:
    """Between Gaussian heads: about 1 / sqrt(d_model)."""
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn(4, count, d_model, d_head, generator=generator, device="cpu")
    writer_near, writer_far, reader_near, reader_far = drawn
    return pair_scores(facing(writer_near, writer_far), facing(reader_near, reader_far))


def analyse(weights: Weights, params: CompositionParams) -> Iterator[Rows]:
    at_random = random_scores(weights.arch.d_model, weights.arch.d_head, params.random_heads)
    yield SCORES.rows(baseline_deviation=round(float(at_random.std()), 5))
    for kind in "QKV":
        scores = composition_scores(kind, weights.W_Q, weights.W_K, weights.W_V, weights.W_O)
        pairs = pd.DataFrame(long_form(*PAIR, score=scores)).query("from_layer < to_layer")
        yield SCORES.rows(pairs.assign(kind=kind, baseline=float(at_random.mean())))
