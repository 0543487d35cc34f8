"""Attention by distance: how many tokens before its destination a source stands."""

import torch
from jaxtyping import Int, Shaped
from torch import Tensor


def distances(dests: Int[Tensor, " dest"], length: int) -> Int[Tensor, "dest source"]:
    """From each destination back to each of `length` sources. Later sources get 0."""
    return (dests[:, None] - torch.arange(length)).clamp(min=0)


def sum_by_distance(pattern: Shaped[Tensor, "*heads pos pos"]) -> Shaped[Tensor, "*heads distance"]:
    """The sum of each diagonal of an attention pattern, from the main one downwards."""
    positions = torch.arange(pattern.shape[-1])
    source_at = positions[:, None] - positions  # [destination, distance]
    by_dest = pattern.gather(-1, source_at.clamp(min=0).expand_as(pattern))
    return (by_dest * (source_at >= 0)).sum(-2)
