"""Attention when a head is told where tokens are, and not what they are."""

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.factors import Factors
from qkov.models.run.attention import each_head
from qkov.models.run.model import Model
from qkov.models.run.norms import capped


def attention_from_positions(
    model: Model, factors: Factors, length: int, p: Float[Tensor, " vocab"]
) -> Float[Tensor, "layer head distance"]:
    """The attention of the last of `length` positions, on itself first."""
    w, arch, at = model.weights, model.arch, torch.arange(length)
    mean_tokens = {E: p @ E.vectors for E in factors.embeddings.values()}

    def told_only_where(site: str, layer: int) -> Float[Tensor, "head pos d_head"]:
        if arch.positions == "learned":
            W = w.reader(site)
            return w.by_head(each_head(model.read(w.extras["W_pos"][:length]), W[layer]))
        x = torch.zeros(arch.n_heads, 1, arch.d_head)
        if arch.positions == "rotary":  # which needs something to rotate
            x = model.project(site, layer, mean_tokens[factors.E(layer)][None])
        return model.place(site, layer, x.expand(-1, length, -1), at)

    result = torch.zeros(arch.n_layers, arch.n_heads, length)
    for layer, about in enumerate(arch.layers):
        query, keys = told_only_where("query", layer)[:, -1], told_only_where("key", layer)
        scores = torch.einsum("hd,hpd->hp", query * about.scale, keys).flip(-1)
        scores = capped(scores, arch.score_cap)
        result[layer, :, : about.window] = scores[:, : about.window].softmax(-1)
    return result
