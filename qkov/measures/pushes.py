"""Splitting a logit at the last position among the parts of the model that wrote it."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.models.run.model import Model, Trace

SITES = ("stream", "pattern", "output", "mlp")  # what the trace must hold


@dataclass(frozen=True)
class Pushes:
    heads: Float[Tensor, "layer head pos"]
    attention: Float[Tensor, "layer head pos"]
    mlp: list[float]
    direct: float
    bias: float


def pushes(model: Model, trace: Trace, token: int, versus: int | None = None) -> Pushes:
    """The parts sum to the centred logit of `token`, or to its lead over `versus`.

    That is before any cap. With the scales of the final norm, and of any norm after attention,
    taken from this run, the logit is linear in what each part writes.
    """
    weights, arch, stream = model.weights, model.arch, trace["stream"]
    direction, bias = weights.W_U[:, token], weights.b_U[token]
    if versus is not None:
        direction, bias = direction - weights.W_U[:, versus], bias - weights.b_U[versus]
    direction = direction / model.norm_scale(stream[-1][-1])
    attention, heads = torch.zeros(2, arch.n_layers, arch.n_heads, len(stream[0]))
    for layer, pattern in enumerate(trace["pattern"]):
        values = model.project("value", layer, model.read(stream[layer]))
        attention[layer] = pattern[:, -1]
        weighed = direction / model.write_scale(layer, trace["output"][layer])[0, -1]
        wanted, bias = weights.W_O[layer] @ weighed, bias + weights.b_O[layer] @ weighed
        heads[layer] = attention[layer] * torch.einsum("hpd,hd->hp", values, wanted)
    return Pushes(
        heads,
        attention,
        mlp=[float(output[-1] @ direction) for output in trace["mlp"]],
        direct=float(stream[0][-1] @ direction),
        bias=float(bias),
    )
