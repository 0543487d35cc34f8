"""Splitting a logit at the last position among the parts of the model that wrote it."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.core.weights import Weights
from qkov.models.run.attention import norm_scale
from qkov.models.run.model import Trace, normed


@dataclass(frozen=True)
class Pushes:
    heads: Float[Tensor, "layer head pos"]
    attention: Float[Tensor, "layer head pos"]
    mlp: list[float]
    direct: float
    bias: float


def pushes(weights: Weights, trace: Trace, token: int, versus: int | None = None) -> Pushes:
    """The parts sum to the centred logit of `token`, or to its lead over `versus`.

    With the final norm's scale taken from this run, the logit is linear in the residual stream.
    """
    arch = weights.arch
    direction, bias = weights.W_U[:, token], weights.b_U[token]
    if versus is not None:
        direction, bias = direction - weights.W_U[:, versus], bias - weights.b_U[versus]
    direction = direction / norm_scale(trace.residual[-1][-1], arch.norm, arch.eps)
    attention, heads = torch.zeros(2, arch.n_layers, arch.n_heads, len(trace.residual[0]))
    for layer, pattern in enumerate(trace.pattern):
        read = weights.W_V[layer] @ (weights.W_O[layer] @ direction)[..., None]
        attention[layer] = pattern[:, -1]
        heads[layer] = attention[layer] * (normed(weights, trace.residual[layer]) @ read)[..., 0]
    return Pushes(
        heads,
        attention,
        mlp=[float(output[-1] @ direction) for output in trace.mlp],
        direct=float(trace.residual[0][-1] @ direction),
        bias=float(weights.b_O.sum(0) @ direction + bias),
    )
