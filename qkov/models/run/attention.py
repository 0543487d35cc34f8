"""The parts of an attention layer."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor


def centre(x: Float[Tensor, "*rows width"]) -> Float[Tensor, "*rows width"]:
    return x - x.mean(-1, keepdim=True)


def rotate(x: Float[Tensor, "*rows d_head"], angles: Float[Tensor, "... pairs"]) -> Tensor:
    """Rotary positions: turn the pair of dimensions (i, i + pairs) by angle i."""
    pairs = angles.shape[-1]
    a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], dim=-1)


def in_view(
    queries: Int[Tensor, "*batch pos"], keys: int, window: int
) -> Bool[Tensor, "*batch pos keys"]:
    """Which of the first `keys` positions a query at each of these positions can see."""
    distance = queries[..., None] - torch.arange(keys, device=queries.device)
    return (distance >= 0) & (distance < window)


def causal_softmax(
    scores: Float[Tensor, "*heads pos pos"], window: int | None = None
) -> Float[Tensor, "*heads pos pos"]:
    length = scores.shape[-1]
    seen = in_view(torch.arange(length, device=scores.device), length, window or length)
    return scores.masked_fill(~seen, -torch.inf).softmax(-1)


def each_head(
    x: Float[Tensor, "*batch pos d_model"], W: Float[Tensor, "head d_model d_head"]
) -> Float[Tensor, "*batch head pos d_head"]:
    """x @ W for every head, as one matrix product."""
    return torch.einsum("...pm,hmd->...hpd", x, W)
