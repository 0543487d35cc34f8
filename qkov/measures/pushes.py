"""Splitting a logit at the last position among the parts of the model that wrote it."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.models.run.hooks import Trace
from qkov.models.run.model import Model

ROUNDING = 1e-4


@dataclass(frozen=True)
class Pushes:
    heads: Float[Tensor, "layer head source"]
    attention: Float[Tensor, "layer head source"]  # from the last position
    mlp: list[float]
    direct: float  # the last token's own embedding
    bias: float  # the unembedding's, and those of all attention layers
    direction: Float[Tensor, " d_model"]  # what is written along it at the last position is a push


def trace_for_pushes(model: Model, ids: list[int]) -> Trace:
    return model.trace(ids, "stream", "value", "pattern", "output", "mlp")


def pushes(model: Model, trace: Trace, token: int, versus: int | None = None) -> Pushes:
    """The parts sum to the centred logit of `token`, or to its lead over `versus`.

    That is before any cap. With the scales of the final norm, and of any norm after attention,
    taken from this run, the logit is linear in what each part writes.
    """
    weights = model.weights
    direction = weights.W_U[:, token]
    bias = weights.b_U[token]
    if versus is not None:
        direction = direction - weights.W_U[:, versus]
        bias = bias - weights.b_U[versus]
    direction = direction / model.norm_scale(trace.final[-1])

    shape = (model.arch.n_layers, model.arch.n_heads, len(trace.final))
    attention = torch.zeros(shape)
    heads = torch.zeros(shape)
    for layer, pattern in enumerate(trace.pattern):
        output_scale = model.attention.output_scale(layer, trace.output[layer])[0, -1]
        for_layer = direction / output_scale
        for_each_head = weights.W_O[layer] @ for_layer
        attention[layer] = pattern[:, -1]
        if_attended = torch.einsum("hsd,hd->hs", trace.value[layer], for_each_head)
        heads[layer] = attention[layer] * if_attended
        # A head whose output a hook replaced pushes through no source, and so through the last.
        outputs = trace.output[layer][:, -1]
        mixed = torch.einsum("hs,hsd->hd", attention[layer], trace.value[layer])
        is_replaced = (outputs - mixed).norm(dim=-1) > ROUNDING * mixed.norm(dim=-1)
        heads[layer] *= ~is_replaced[:, None]
        heads[layer, :, -1] += is_replaced * (outputs * for_each_head).sum(-1)
        bias = bias + weights.b_O[layer] @ for_layer
    return Pushes(
        heads,
        attention,
        mlp=[float(output[-1] @ direction) for output in trace.mlp],
        direct=float([*trace.stream, trace.final][0][-1] @ direction),
        bias=float(bias),
        direction=direction,
    )
