"""The parts of an attention layer."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from qkov.models.run.products import through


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
    side_by_side = through(x, W.mT.flatten(0, 1).T)
    return torch.unflatten(side_by_side, -1, (len(W), -1)).transpose(-2, -3)
