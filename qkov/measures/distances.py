"""Attention by distance: how many tokens before its destination a source stands."""

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from qkov.circuits.factors import Factors
from qkov.models.run.model import Model
from qkov.models.run.norms import capped
from qkov.models.run.shapes import HeadInput


def distances(dests: Int[Tensor, " dest"], length: int) -> Int[Tensor, "dest source"]:
    """From each destination back to each of `length` sources. Later sources get 0."""
    return (dests[:, None] - torch.arange(length)).clamp(min=0)


def sum_by_distance(pattern: Shaped[Tensor, "*heads pos pos"]) -> Shaped[Tensor, "*heads distance"]:
    """The sum of each diagonal of an attention pattern, from the main one downwards."""
    positions = torch.arange(pattern.shape[-1])
    source_at = positions[:, None] - positions  # [destination, distance]
    by_dest = pattern.gather(-1, source_at.clamp(min=0).expand_as(pattern))
    return (by_dest * (source_at >= 0)).sum(-2)


def attention_from_positions(
    model: Model, factors: Factors, length: int, p: Float[Tensor, " vocab"]
) -> Float[Tensor, "layer head distance"]:
    """A head's attention when it is told where tokens are, and not what they are.

    It is that of the last of `length` positions, on itself first.
    Rotary positions need something to rotate, so there each token is the mean one under `p`.
    """
    arch = model.arch
    weights = model.weights
    mean_tokens = {}
    if arch.positions == "rotary":
        mean_tokens = {E: p @ E.vectors for E in factors.embeddings.values()}

    def vectors(site: HeadInput, layer: int, positions: Tensor) -> Float[Tensor, "head pos d_head"]:
        if arch.positions == "learned":
            normed = model.norm_input(weights.extras["W_pos"][positions])
            return model.attention.unbiased(site, layer, normed)
        if arch.positions == "rotary":
            content = model.attention.project(site, layer, mean_tokens[factors.E(layer)][None])
        else:
            content = torch.zeros(arch.n_heads, 1, arch.d_head)
        at_each = content.expand(-1, len(positions), -1)
        return model.attention.encode_positions(site, layer, at_each, positions)

    nearest_first = torch.arange(length).flip(0)
    attention = torch.zeros(arch.n_layers, arch.n_heads, length)
    for layer, layer_spec in enumerate(arch.layers):
        query = vectors("query", layer, nearest_first[:1]) * layer_spec.scale
        keys = vectors("key", layer, nearest_first[: layer_spec.window])
        scores = capped(query @ keys.mT, arch.score_cap).squeeze(1)
        attention[layer, :, : layer_spec.window] = scores.softmax(-1)
    return attention
