"""TransformerLens's standard processing, a layer at a time. It changes no prediction."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.architecture import Architecture
from qkov.circuits.weights import READERS, Weights
from qkov.models.run.norms import centre

USUAL_EPS = 1e-5  # of a norm
LEAST_GAIN = 1e-12  # in place of 0, so that a gain can be divided out again


class Norm(NamedTuple):
    gain: Float[Tensor, " width"]
    bias: Float[Tensor, " width"]


class Linear(NamedTuple):
    W: Float[Tensor, "*heads inputs outputs"]
    b: Float[Tensor, "*heads outputs"]

    def with_outputs(self, chosen: list[int] | slice) -> "Linear":
        return Linear(self.W[..., chosen], self.b[..., chosen])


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


def as_read(arch: Architecture, written: Tensor) -> Tensor:
    """A LayerNorm never sees the stream's mean, so the processed weights leave it out."""
    return centre(written) if arch.norm == "layer" else written


def _with_norm(arch: Architecture, norm: Norm, linear: Linear) -> Linear:
    """The linear map, with the gain and bias of the norm before it folded in."""
    W_T = linear.W.mT * norm.gain
    if arch.norm == "layer":
        W_T -= W_T.mean(-1, keepdim=True)
    return Linear(W_T.contiguous().mT, linear.b + norm.bias @ linear.W)


def fold_unembedding(arch: Architecture, final_norm: Norm, unembed: Linear) -> Unembedding:
    """Padding rows are dropped first, so that logits are centred over real tokens."""
    W, b = _with_norm(arch, final_norm, unembed.with_outputs(slice(arch.vocab)))
    W_mean = W.mean(1)
    b_mean = b.mean()
    W.sub_(W_mean[:, None])  # in place: it is the model's largest matrix
    return Unembedding(W, b - b_mean, torch.cat([W_mean, b_mean[None]]))


def _fold_layer(arch: Architecture, layer: Attention) -> dict[str, Tensor]:
    """One layer's tensors, under the names that `Weights` gives them."""
    linears = {
        "Q": _with_norm(arch, layer.norm, layer.query),
        "K": _with_norm(arch, layer.norm, layer.key),
        "V": _with_norm(arch, layer.norm, layer.value),
        "O": Linear(as_read(arch, layer.out.W), as_read(arch, layer.out.b)),
    }
    tensors = {}
    for name, gain in layer.gains.items():
        gain = torch.where(gain.abs() < LEAST_GAIN, LEAST_GAIN, gain)
        tensors[f"{name}_gain"] = gain
        linears[name] = Linear(linears[name].W * gain[..., None, :], linears[name].b * gain)
    for name, linear in linears.items():
        tensors[f"W_{name}"] = linear.W
        tensors[f"b_{name}"] = linear.b

    # A pattern sums to 1, so a value's bias adds the same to every position.
    heads_per_group = arch.n_heads // len(layer.value.W)
    tensors["b_V"] = tensors["b_V"].repeat_interleave(heads_per_group, dim=0)
    tensors["b_O"] = tensors["b_O"] + tensors["b_V"].ravel() @ tensors["W_O"].flatten(0, 1)
    return tensors


def _without_layers(arch: Architecture) -> dict[str, Tensor]:
    """The layers' tensors that every model has, for a model of no layers."""
    per_head = (0, arch.n_heads, arch.d_head)
    return {
        **{name: torch.empty(*per_head, arch.d_model).mT for name in READERS},
        "W_O": torch.empty(*per_head, arch.d_model),
        "b_Q": torch.empty(per_head),
        "b_K": torch.empty(per_head),
        "b_O": torch.empty(0, arch.d_model),
    }


def _room_for(n_layers: int, name: str, tensor: Tensor) -> Tensor:
    """Space for every layer's tensor of this name, laid out as it will be stored."""
    if name in READERS:
        return torch.empty(n_layers, *tensor.mT.shape).mT
    return torch.empty(n_layers, *tensor.shape)


def _fold_layers(arch: Architecture, layers: Iterable[Attention]) -> dict[str, Tensor]:
    """Each layer is copied into place as it comes, so that none is held twice."""
    stacked: dict[str, Tensor] = {}
    for index, layer in enumerate(layers):
        for name, tensor in _fold_layer(arch, layer).items():
            if name not in stacked:
                stacked[name] = _room_for(arch.n_layers, name, tensor)
            stacked[name][index] = tensor
    return stacked


def fold(
    arch: Architecture,
    W_E: Float[Tensor, "rows d_model"],
    positions: dict[str, Tensor],
    layers: Iterable[Attention],
    unembedding: Unembedding,
) -> Weights:
    """Fold each norm's gain into its matrix, and move value biases to b_O."""
    extras = _fold_layers(arch, layers)
    matrices = {name: extras.pop(name, empty) for name, empty in _without_layers(arch).items()}
    if arch.positions == "learned":
        positions = {"W_pos": as_read(arch, positions["W_pos"]).clone()}
    extras |= positions
    if arch.logit_cap:
        extras["U_mean"] = unembedding.mean
    W_E = as_read(arch, W_E[: arch.vocab])
    return Weights(arch, W_E, unembedding.W_U, unembedding.b_U, **matrices, extras=extras)
