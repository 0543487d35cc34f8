"""Attention from positions alone, for each way that a model is told about positions."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.core.factors import Factors
from qkov.models.run.attention import norm
from qkov.models.run.positions import at_every_position, attention_by_distance


def layer_profile(
    factors: Factors, layer: int, length: int, p: Float[Tensor, " vocab"]
) -> Float[Tensor, "head length"]:
    weights, arch = factors.weights, factors.weights.arch
    W_Q, W_K = weights.W_Q[layer], weights.W_K[layer]
    if weights.W_pos is not None:
        x = norm(weights.W_pos[:length], arch.norm, arch.eps)
        queries, keys = x @ W_Q, x @ W_K
    elif weights.frequencies is not None:
        # Rotation needs something to rotate: the corpus's mean token, at every position.
        mean = p @ factors.E(layer)
        queries = at_every_position(mean @ W_Q + weights.b_Q[layer], weights.frequencies, length)
        keys = at_every_position(mean @ W_K + weights.b_K[layer], weights.frequencies, length)
    else:
        assert weights.Q_pos is not None and weights.K_pos is not None
        queries, keys = weights.Q_pos[layer, :, :length], weights.K_pos[layer, :, :length]
    return attention_by_distance(queries * arch.score_scales[layer], keys)


def profiles(
    factors: Factors, length: int, p: Float[Tensor, " vocab"]
) -> Float[Tensor, "layer head length"]:
    arch = factors.weights.arch
    result = torch.zeros(arch.n_layers, arch.n_heads, length)
    for layer in range(arch.n_layers):
        result[layer] = layer_profile(factors, layer, length, p)
    return result
