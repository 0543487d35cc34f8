"""TransformerLens's standard processing, a layer at a time. It changes no prediction."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.core.architecture import Architecture
from qkov.core.errors import QkovError
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights
from qkov.models.run.attention import centre

MOST_PADDING = 0.1  # embedding rows with no token, as a share; real models stay near 0.01


class Norm(NamedTuple):
    gain: Float[Tensor, " d_model"]
    bias: Float[Tensor, " d_model"]


class Linear(NamedTuple):
    W: Float[Tensor, "*heads inputs outputs"]
    b: Float[Tensor, "*heads outputs"]


class Attention(NamedTuple):
    """A layer as it was published. Neighbouring heads may share a key and a value."""

    norm: Norm
    query: Linear
    key: Linear
    value: Linear
    out: Linear  # W is [head, d_head, d_model], and b is [d_model]


def check_fit(vocabulary: Vocabulary, rows: int, where: object) -> None:
    if vocabulary.size > rows or rows - vocabulary.size > max(128, MOST_PADDING * rows):
        raise QkovError(
            f"{where}/tokenizer.json has {vocabulary.size:,} tokens, but the embedding has "
            f"{rows:,} rows. Use the tokenizer that the model was trained with."
        )


def fold(
    arch: Architecture,
    W_E: Float[Tensor, "rows d_model"],
    positions: dict[str, Tensor],
    layers: Iterable[Attention],
    final_norm: Norm,
    unembed: Linear,
) -> Weights:
    """Fold each norm into what reads it, move value biases to b_O, and drop padding rows."""
    centred = centre if arch.norm == "layer" else torch.clone  # a LayerNorm never sees the mean

    def reading(norm: Norm, linear: Linear) -> Linear:
        return Linear(centred(linear.W.mT * norm.gain).mT, linear.b + norm.bias @ linear.W)

    shape = (arch.n_layers, arch.n_heads)
    W_Q, W_K, W_V = (torch.empty(*shape, arch.d_model, arch.d_head) for _ in range(3))
    b_Q, b_K, b_V = (torch.empty(*shape, arch.d_head) for _ in range(3))
    W_O, b_O = torch.empty(*shape, arch.d_head, arch.d_model), torch.empty(shape[0], arch.d_model)
    for n, layer in enumerate(layers):
        for W, b, linear in (
            (W_Q, b_Q, layer.query),
            (W_K, b_K, layer.key),
            (W_V, b_V, layer.value),
        ):
            sharing = arch.n_heads // len(linear.W)
            W[n], b[n] = (x.repeat_interleave(sharing, 0) for x in reading(layer.norm, linear))
        W_O[n] = centred(layer.out.W)
        b_O[n] = centred(layer.out.b) + torch.einsum("hd,hdm->m", b_V[n], W_O[n])
    if arch.positions == "learned":
        positions = {"W_pos": centred(positions["W_pos"])}
    W_U, b_U = reading(final_norm, Linear(unembed.W[:, : arch.vocab], unembed.b[: arch.vocab]))
    W_E, W_U = centred(W_E[: arch.vocab]), centre(W_U).contiguous()
    return Weights(arch, W_E, W_U, centre(b_U), W_Q, W_K, W_V, W_O, b_Q, b_K, b_O, positions)
