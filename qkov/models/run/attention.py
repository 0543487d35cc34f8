"""The steps of an attention layer, which analyses also take one at a time."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from qkov.circuits.arrays import rotate
from qkov.circuits.weights import Weights
from qkov.models.run.cache import KVCache
from qkov.models.run.hooks import Hooks, apply_hook
from qkov.models.run.norms import capped, head_scale, output_scale
from qkov.models.run.products import through
from qkov.models.run.shapes import HeadInput, Pattern, PerHead, Positions, Stream


def in_view(queries: Positions, n_keys: int, window: int) -> Bool[Tensor, "*batch pos source"]:
    """Which of the first `n_keys` positions a query at each of these positions can see."""
    distance = queries[..., None] - torch.arange(n_keys, device=queries.device)
    return (distance >= 0) & (distance < window)


def causal_softmax(
    scores: Float[Tensor, "*heads pos pos"], window: int | None = None
) -> Float[Tensor, "*heads pos pos"]:
    length = scores.shape[-1]
    positions = torch.arange(length, device=scores.device)
    visible = in_view(positions, length, window or length)
    return scores.masked_fill(~visible, -torch.inf).softmax(-1)


def each_head(stream: Stream, W: Float[Tensor, "head d_model d_head"]) -> PerHead:
    """stream @ W for every head, as one matrix product."""
    heads_side_by_side = W.mT.flatten(0, 1).T
    product = through(stream, heads_side_by_side)
    return torch.unflatten(product, -1, (len(W), -1)).transpose(-2, -3)


@dataclass(frozen=True)
class Attention:
    weights: Weights

    def unbiased(self, site: HeadInput, layer: int, normed: Stream) -> PerHead:
        """The linear part of each head's queries, keys or values."""
        return self.weights.by_head(each_head(normed, self.weights.reader(site)[layer]))

    def project(self, site: HeadInput, layer: int, normed: Stream) -> PerHead:
        """Each head's queries, keys or values, as yet without positions."""
        return self.bias_and_norm(site, layer, self.unbiased(site, layer, normed))

    def biased(self, site: HeadInput, layer: int, vectors: PerHead) -> PerHead:
        """Queries or keys, with their biases added."""
        biases = self.weights.b_Q if site == "query" else self.weights.b_K
        return vectors + self.weights.by_head(biases[layer, :, None])

    def bias_and_norm(self, site: HeadInput, layer: int, vectors: PerHead) -> PerHead:
        """Queries or keys after their bias and any norm. Values have neither here."""
        if site == "value":
            return vectors
        weights = self.weights
        vectors = self.biased(site, layer, vectors)
        if weights.arch.qk_norm == "none":
            return vectors
        return vectors / head_scale(weights, site, layer, vectors)

    def encode_positions(
        self, site: HeadInput, layer: int, vectors: PerHead, positions: Positions
    ) -> PerHead:
        """Rotate queries or keys, or add a shortformer's positions to them."""
        kind = self.weights.arch.positions
        if site == "value" or kind == "learned":  # which are in the stream already
            return vectors
        if kind == "rotary":
            angles = positions[..., None, :, None] * self.weights.extras["frequencies"][layer]
            rotated: Tensor = rotate(vectors, angles)
            return rotated
        by_position = self.weights.extras["Q_pos" if site == "query" else "K_pos"][layer]
        return vectors + by_position[:, positions].movedim(0, -3)

    def vectors(self, site: HeadInput, layer: int, normed: Stream, positions: Positions) -> PerHead:
        """Queries, keys or values as the heads use them, for a stream at these positions."""
        return self.encode_positions(site, layer, self.project(site, layer, normed), positions)

    def _visible(
        self, layer: int, n_keys: int, positions: Positions
    ) -> Bool[Tensor, "*batch 1 pos source"]:
        window = self.weights.arch.layers[layer].window
        return in_view(positions, n_keys, window).unsqueeze(-3)

    def pattern(
        self,
        layer: int,
        queries: PerHead,
        keys: PerHead,
        positions: Positions,
        cache: KVCache | None = None,
    ) -> Pattern:
        """With no cache, the queries stand at `positions`, and the keys at 0, 1, 2 and so on.

        With one, the keys stand at `positions`, and the queries there too, or at the last of them.
        """
        arch = self.weights.arch
        scaled = queries * arch.layers[layer].scale
        scores = scaled @ keys.mT if cache is None else cache.scores(layer, scaled, keys, positions)
        n_queries, n_keys = scores.shape[-2:]
        visible = self._visible(layer, n_keys, positions[..., -n_queries:])
        return capped(scores, arch.score_cap).masked_fill_(~visible, -torch.inf).softmax(-1)

    def attend(
        self,
        layer: int,
        queries: PerHead,
        keys: PerHead,
        values: PerHead,
        positions: Positions,
        cache: KVCache | None = None,
        hooks: Hooks | None = None,
    ) -> PerHead:
        """Each head's output. Where it can, torch's fused routine spares making the pattern."""
        arch = self.weights.arch
        hooks = hooks or {}
        if cache is None and "pattern" not in hooks and not arch.score_cap:
            visible = self._visible(layer, keys.shape[-2], positions)
            scale = arch.layers[layer].scale
            # Its quick kernel takes exactly one batch axis.
            q, k, v = (
                vectors.reshape(-1, *vectors.shape[-3:]) for vectors in (queries, keys, values)
            )
            return scaled_dot_product_attention(q, k, v, visible[None], scale=scale).view_as(
                queries
            )
        pattern = self.pattern(layer, queries, keys, positions, cache)
        pattern = apply_hook(hooks, "pattern", layer, pattern)
        return pattern @ values if cache is None else cache.mix(layer, pattern, values, positions)

    def sum_heads(self, layer: int, outputs: PerHead) -> Stream:
        """The heads' outputs through W_O, before any norm that follows attention."""
        side_by_side = outputs.transpose(-2, -3).flatten(-2)
        W_O = self.weights.W_O[layer].flatten(0, 1)
        return through(side_by_side, W_O) + self.weights.b_O[layer]

    def norm_sum(self, layer: int, summed: Stream) -> Stream:
        if not self.weights.arch.norm_after:
            return summed
        return summed / output_scale(self.weights, layer, summed)

    def project_out(self, layer: int, outputs: PerHead) -> Stream:
        """What a layer's heads add to the stream."""
        return self.norm_sum(layer, self.sum_heads(layer, outputs))

    def project_each(
        self, layer: int, outputs: PerHead
    ) -> Float[Tensor, "*batch head pos d_model"]:
        """Each head's output through its own W_O."""
        return torch.einsum("...hpd,hdm->...hpm", outputs, self.weights.W_O[layer])

    def project_back(self, layer: int, direction: Stream) -> PerHead:
        """What to multiply each head's output by, for what it writes along `direction`."""
        return each_head(direction, self.weights.W_O[layer].mT)

    def output_scale(self, layer: int, outputs: PerHead) -> Float[Tensor, "*batch 1 pos 1"]:
        """What a norm after attention divides every head's output by, and 1 without one."""
        if not self.weights.arch.norm_after:
            return torch.ones_like(outputs[..., :1, :, :1])
        return output_scale(self.weights, layer, self.sum_heads(layer, outputs)).unsqueeze(-3)
