"""Running a model on one sequence, and what is recorded while it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.core.heads import Head
from qkov.core.weights import Weights
from qkov.models.run.attention import causal_softmax, norm, rotate

MODEL = Path("data/model")
Replacements = Mapping[Head, Float[Tensor, " d_head"]]


@dataclass
class Trace:
    """Lists have one entry for each layer. The residual stream has one more, at the end."""

    residual: list[Float[Tensor, "pos d_model"]] = field(default_factory=list)
    pattern: list[Float[Tensor, "head pos pos"]] = field(default_factory=list)
    z: list[Float[Tensor, "head pos d_head"]] = field(default_factory=list)
    mlp: list[Float[Tensor, "pos d_model"]] = field(default_factory=list)


def normed(weights: Weights, x: Float[Tensor, "*pos d_model"]) -> Float[Tensor, "*pos d_model"]:
    return norm(x, weights.arch.norm, weights.arch.eps)


def logits(weights: Weights, final: Float[Tensor, "*pos d_model"]) -> Float[Tensor, "*pos vocab"]:
    """Centred logits, from the last residual stream."""
    return normed(weights, final) @ weights.W_U + weights.b_U


def attention_scores(
    weights: Weights, layer: int, x: Float[Tensor, "pos d_model"]
) -> Float[Tensor, "head pos pos"]:
    """A layer's scores before the mask and softmax, given its normed input."""
    q = x @ weights.W_Q[layer] + weights.b_Q[layer, :, None]
    k = x @ weights.W_K[layer] + weights.b_K[layer, :, None]
    if weights.Q_pos is not None and weights.K_pos is not None:
        q, k = q + weights.Q_pos[layer, :, : len(x)], k + weights.K_pos[layer, :, : len(x)]
    if weights.frequencies is not None:
        angles = torch.arange(len(x))[:, None] * weights.frequencies
        q, k = rotate(q, angles), rotate(k, angles)
    return q @ k.mT * weights.arch.score_scales[layer]


def attention_output(
    weights: Weights, layer: int, z: Float[Tensor, "head pos d_head"]
) -> Float[Tensor, "pos d_model"]:
    return torch.einsum("hpd,hdm->pm", z, weights.W_O[layer]) + weights.b_O[layer]


def replace_heads(z: Float[Tensor, "head pos d_head"], layer: int, replace: Replacements) -> None:
    for head, value in replace.items():
        if head.layer == layer:
            z[head.head] = value


class Runner:
    """Runs an attention-only model, which its processed weights describe in full."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def __call__(self, ids: Sequence[int], replace: Replacements | None = None) -> Trace:
        """`replace` fixes the z of some heads at every position, for ablation."""
        weights = self.weights
        x = weights.W_E[list(ids)]
        if weights.W_pos is not None:
            x = x + weights.W_pos[: len(ids)]
        trace = Trace(residual=[x])
        for layer in range(weights.arch.n_layers):
            read = normed(weights, x)
            trace.pattern.append(causal_softmax(attention_scores(weights, layer, read)))
            trace.z.append(trace.pattern[-1] @ (read @ weights.W_V[layer]))
            replace_heads(trace.z[-1], layer, replace or {})
            x = x + attention_output(weights, layer, trace.z[-1])
            trace.residual.append(x)
        return trace

    def final_states(self, batch: Sequence[Sequence[int]]) -> Float[Tensor, "batch d_model"]:
        """The residual stream at the end of each of many short sequences of one length."""
        return torch.stack([self(ids).residual[-1][-1] for ids in batch])

    @property
    def first_mlp(self) -> Callable[[Tensor], Tensor] | None:
        """MLP0(N(x)), in a model that has MLPs."""
        return None
