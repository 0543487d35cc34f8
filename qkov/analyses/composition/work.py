"""How much of what one head writes another reads: |A B| / (|A| |B|), in Frobenius norm."""

from collections.abc import Iterator

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.composition.params import CompositionParams
from qkov.analyses.composition.tables import SCORES
from qkov.circuits.arrays import times
from qkov.circuits.weights import Weights
from qkov.store.table import PAIR, Rows, long_form

Factor = Float[Tensor, "*heads d_model d_head"]


def facing(near: Factor, far: Factor) -> Factor:
    """A stand-in of unit norm for near @ far.T, in a product that meets it on the `near` side.

    With far = QR, the orthonormal Q changes no norm, so it can be dropped. Reordering the
    factors, which is allowed inside a trace, would change the norm.
    """
    small = (torch.linalg.qr(far, mode="r").R @ near.mT).mT
    result: Tensor = small / torch.linalg.matrix_norm(small, keepdim=True)
    return result


def pair_scores(
    writers: Float[Tensor, "a d_model d_head"], readers: Float[Tensor, "b d_model d_head"]
) -> Float[Tensor, "a b"]:
    """Every writer against every reader, both from `facing`, in one matrix product."""
    product: Tensor = times(writers.mT.flatten(0, 1), readers.mT.flatten(0, 1).T)
    blocks = product.square_().view(len(writers), writers.shape[-1], len(readers), -1)
    return blocks.sum(1).sum(-1).sqrt()


def composition_scores(
    kind: str, W_Q: Tensor, W_K: Tensor, W_V: Tensor, W_O: Tensor
) -> Float[Tensor, "layer head layer head"]:
    """From each head to each head of a later layer. Other pairs, and zero heads, are NaN."""
    near, far = {"Q": (W_Q, W_K), "K": (W_K, W_Q), "V": (W_V, W_O.mT)}[kind]
    layers, heads = W_Q.shape[:2]
    scores = torch.full((layers, heads, layers, heads), torch.nan)

    def by_head(W: Tensor) -> Tensor:
        return W.repeat_interleave(heads // len(W), 0) if len(W) < heads else W

    writers = [facing(W_O[layer].mT, by_head(W_V[layer])) for layer in range(layers - 1)]
    for later in range(1, layers):
        readers = facing(by_head(near[later]), by_head(far[later]))
        for earlier in range(later):
            scores[earlier, :, later] = pair_scores(writers[earlier], readers)
    return scores


def random_scores(d_model: int, d_head: int, count: int) -> Float[Tensor, "count count"]:
    """Between Gaussian heads: about 1 / sqrt(d_model)."""
    generator = torch.Generator().manual_seed(0)
    a, b, c, d = torch.randn(4, count, d_model, d_head, generator=generator, device="cpu")
    return pair_scores(facing(a, b), facing(c, d))


def analyse(w: Weights, params: CompositionParams) -> Iterator[Rows]:
    random = random_scores(w.arch.d_model, w.arch.d_head, params.random_heads)
    yield SCORES.rows(baseline_deviation=round(float(random.std()), 5))
    for kind in "QKV":
        scores = composition_scores(kind, w.W_Q, w.W_K, w.W_V, w.W_O)
        pairs = pd.DataFrame(long_form(*PAIR, score=scores)).query("from_layer < to_layer")
        yield SCORES.rows(pairs.assign(kind=kind, baseline=float(random.mean())))
