"""Attention when a head is told where tokens are, and not what they are."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.models.run.attention import rotate


def attention_by_distance(
    queries: Float[Tensor, "*heads pos d_head"], keys: Float[Tensor, "*heads pos d_head"]
) -> Float[Tensor, "*heads pos"]:
    """The last position's attention, on itself first. The queries carry the score's scale."""
    return (keys @ queries[..., -1, :, None])[..., 0].softmax(-1).flip(-1)


def at_every_position(
    vector: Float[Tensor, "*heads d_head"], frequencies: Float[Tensor, " pairs"], length: int
) -> Float[Tensor, "*heads pos d_head"]:
    """One query or key, rotated as a rotary model would at each position."""
    repeated = vector[..., None, :].expand(*vector.shape[:-1], length, -1)
    return rotate(repeated, torch.arange(length)[:, None] * frequencies)
