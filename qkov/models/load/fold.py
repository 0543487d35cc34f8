"""TransformerLens's standard processing, a layer at a time. It changes no prediction."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.architecture import Architecture
from qkov.circuits.weights import READERS, Weights
from qkov.models.run.norms import centre

LEAST_GAIN = 1e-12  # in place of 0, so that a gain can be divided out again


class Norm(NamedTuple):
    gain: Float[Tensor, " width"]
    bias: Float[Tensor, " width"]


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
    gains: dict[str, Tensor] = {}  # of any norms that follow Q, K or O, in the shape of its b


class Unembedding(NamedTuple):
    W_U: Float[Tensor, "d_model vocab"]
    b_U: Float[Tensor, " vocab"]
    mean: Tensor  # of W_U's columns, and then of b_U, before they were centred


def _centred(arch: Architecture, x: Tensor) -> Tensor:
    """A LayerNorm never sees the stream's mean."""
    return centre(x) if arch.norm == "layer" else x


def _reading(arch: Architecture, norm: Norm, linear: Linear) -> Linear:
    W = linear.W.mT * norm.gain
    if arch.norm == "layer":
        W -= W.mean(-1, keepdim=True)
    return Linear(W.contiguous().mT, linear.b + norm.bias @ linear.W)


def fold_unembedding(arch: Architecture, final_norm: Norm, unembed: Linear) -> Unembedding:
    """Padding rows are dropped first, so that logits are centred over real tokens."""
    W, b = _reading(arch, final_norm, Linear(*(x[..., : arch.vocab] for x in unembed)))
    mean = torch.cat([W.mean(1), b.mean()[None]])
    return Unembedding(W.sub_(mean[:-1, None]), b - mean[-1], mean)


def _fold_layer(arch: Architecture, layer: Attention) -> dict[str, Tensor]:
    readers = zip("QKV", (layer.query, layer.key, layer.value), strict=True)
    linears = {name: _reading(arch, layer.norm, linear) for name, linear in readers}
    linears["O"] = Linear(*(_centred(arch, x) for x in layer.out))
    parts = {}
    for name, gain in layer.gains.items():
        parts[f"{name}_gain"] = gain = torch.where(gain.abs() < LEAST_GAIN, LEAST_GAIN, gain)
        linears[name] = Linear(linears[name].W * gain[..., None, :], linears[name].b * gain)
    for name, (W, b) in linears.items():
        parts |= {f"W_{name}": W, f"b_{name}": b}
    b_V = parts.pop("b_V").repeat_interleave(arch.n_heads // len(layer.value.W), 0)
    return parts | {"b_O": parts["b_O"] + b_V.ravel() @ parts["W_O"].flatten(0, 1)}


def fold(
    arch: Architecture,
    W_E: Float[Tensor, "rows d_model"],
    positions: dict[str, Tensor],
    layers: Iterable[Attention],
    unembedding: Unembedding,
) -> Weights:
    """Fold each norm's gain into its matrix, and move value biases to b_O."""
    heads, d_head, d_model = arch.n_heads, arch.d_head, arch.d_model
    empty = {name: torch.empty(0, heads, d_head, d_model).mT for name in READERS}
    empty |= {"W_O": torch.empty(0, heads, d_head, d_model), "b_O": torch.empty(0, d_model)}
    empty |= {name: torch.empty(0, heads, d_head) for name in ("b_Q", "b_K")}
    stacked = dict(empty)
    for n, layer in enumerate(layers):
        for name, part in _fold_layer(arch, layer).items():
            if not n:
                stored = part.mT if name in READERS else part
                room = torch.empty(arch.n_layers, *stored.shape)
                stacked[name] = room.mT if name in READERS else room
            stacked[name][n] = part
    matrices = {name: stacked.pop(name) for name in empty}
    if arch.positions == "learned":
        positions = {"W_pos": _centred(arch, positions["W_pos"]).clone()}
    W_U, b_U, mean = unembedding
    extras = positions | stacked | ({"U_mean": mean} if arch.logit_cap else {})
    return Weights(arch, _centred(arch, W_E[: arch.vocab]), W_U, b_U, **matrices, extras=extras)
