"""The parts of an attention layer."""

import torch
from jaxtyping import Float
from torch import Tensor


def centre(x: Float[Tensor, "*rows width"]) -> Float[Tensor, "*rows width"]:
    return x - x.mean(-1, keepdim=True)


def norm_scale(
    x: Float[Tensor, "*rows d_model"], kind: str, eps: float
) -> Float[Tensor, "*rows 1"]:
    """What the model's norm divides by."""
    x = centre(x) if kind == "layer" else x
    return (x.square().mean(-1, keepdim=True) + eps).sqrt()


def norm(
    x: Float[Tensor, "*rows d_model"], kind: str, eps: float
) -> Float[Tensor, "*rows d_model"]:
    """N(x): LayerNorm or RMS norm, without gain or bias."""
    return (centre(x) if kind == "layer" else x) / norm_scale(x, kind, eps)


def rotate(x: Float[Tensor, "*rows d_head"], angles: Float[Tensor, "... pairs"]) -> Tensor:
    """Rotary positions: turn the pair of dimensions (i, i + pairs) by angle i."""
    pairs = angles.shape[-1]
    a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], dim=-1)


def causal_softmax(scores: Float[Tensor, "*heads pos pos"]) -> Float[Tensor, "*heads pos pos"]:
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1)


def sum_by_distance(pattern: Float[Tensor, "*heads pos pos"]) -> Float[Tensor, "*heads pos"]:
    """Total attention on the token itself, on one back, on two back and so on."""
    steps = range(pattern.shape[-1])
    return torch.stack([pattern.diagonal(-back, -2, -1).sum(-1) for back in steps], dim=-1)
