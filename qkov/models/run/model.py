"""Running a model on a batch, with hooks that read or replace what it computes on the way."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy, layer_norm, rms_norm

from qkov.circuits.architecture import FACTORS, Architecture
from qkov.circuits.factors import Factors
from qkov.circuits.mlp_files import MlpFiles
from qkov.circuits.vocabulary import Vocabulary
from qkov.circuits.weights import Weights
from qkov.models.run.attention import Attention
from qkov.models.run.cache import KVCache
from qkov.models.run.hooks import HOOK_SITES, Hooks, Recorded, Recording, Site, apply_hook
from qkov.models.run.mlp import Mlps
from qkov.models.run.norms import capped, centre, rms
from qkov.models.run.products import through
from qkov.models.run.shapes import HeadInput, Ids, PerHead, Positions, Stream

BATCH_TOKENS = 2048  # enough for fast products, and few enough for the processor's cache
LOGIT_ROWS = 160  # positions whose logits are held at once; GPT-2's then fit a reused block


@dataclass(frozen=True)
class Model:
    weights: Weights
    vocabulary: Vocabulary
    mlps: Mlps

    @classmethod
    def load(cls, folder: Path = FACTORS) -> "Model":
        weights = Weights.load(folder)
        mlps = Mlps.load(weights.arch, MlpFiles.open(folder, weights.arch))
        return cls(weights, Vocabulary.load(folder), mlps)

    @classmethod
    def sharing(cls, factors: Factors, folder: Path = FACTORS) -> "Model":
        """As `load`, with the weights and the tokenizer that `factors` has already loaded."""
        mlps = Mlps.load(factors.arch, MlpFiles.open(folder, factors.arch))
        return cls(factors.weights, factors.vocabulary, mlps)

    def save(self, folder: Path) -> None:
        self.weights.save(folder)
        self.vocabulary.save(folder)
        self.mlps.save(folder)

    @property
    def arch(self) -> Architecture:
        return self.weights.arch

    @property
    def attention(self) -> Attention:
        return Attention(self.weights)

    # Norms

    def norm(self, stream: Stream) -> Stream:
        """The model's norm, without gain or bias."""
        if self.arch.norm == "none":
            return stream
        norm = layer_norm if self.arch.norm == "layer" else rms_norm
        return norm(stream, [self.arch.d_model], eps=self.arch.eps)

    def norm_scale(self, stream: Stream) -> Float[Tensor, "*batch pos 1"]:
        """What the norm divides by."""
        if self.arch.norm == "none":
            return torch.ones_like(stream[..., :1])
        return rms(self.without_mean(stream), self.arch.eps)

    def without_mean(self, stream: Stream) -> Stream:
        """The part of a stream that any layer can read. A LayerNorm takes off its mean."""
        return centre(stream) if self.arch.norm == "layer" else stream

    def norm_input(self, stream: Stream) -> Stream:
        """The stream as attention and MLPs see it. A few models norm only what those write."""
        return self.norm(stream) if self.arch.norm_before else stream

    # From tokens to the final stream

    def embed(self, ids: Ids, positions: Positions | None = None) -> Stream:
        ids = torch.as_tensor(ids)
        stream = self.weights.W_E[ids]
        if self.arch.positions != "learned":
            return stream
        W_pos = self.weights.extras["W_pos"]
        return stream + (W_pos[: ids.shape[-1]] if positions is None else W_pos[positions])

    def head_outputs(
        self,
        layer: int,
        stream: Stream,
        /,
        positions: Positions | None = None,
        cache: KVCache | None = None,
        **hooks: Unpack[Hooks],
    ) -> PerHead:
        """The stream holds a whole text, or only its `positions`, with the rest in `cache`."""
        attention = self.attention
        normed = self.norm_input(stream)
        if positions is None:
            positions = torch.arange(stream.shape[-2], device=stream.device)

        def vectors(site: HeadInput) -> PerHead:
            return apply_hook(hooks, site, layer, attention.vectors(site, layer, normed, positions))

        queries = vectors("query")
        keys = vectors("key")
        values = vectors("value")
        outputs = attention.attend(layer, queries, keys, values, positions, cache, hooks)
        return apply_hook(hooks, "output", layer, outputs)

    def add_residuals(
        self, layer: int, stream: Stream, from_heads: Stream, /, **hooks: Unpack[Hooks]
    ) -> Stream:
        """The stream after a layer, given what its heads write. This runs the MLP."""
        layer_spec = self.arch.layers[layer]
        attended = stream + from_heads
        if layer_spec.mlp == "none":
            return attended
        mlp_input = self.norm_input(stream if layer_spec.parallel else attended)
        return attended + self.mlps(layer, mlp_input, hooks)

    def mlp_input(self, recording: Recording, layer: int) -> Stream:
        """What a layer's MLP read, from a recording of the streams and of what MLPs add."""
        before, after = recording.streams[layer : layer + 2]
        parallel = self.arch.layers[layer].parallel
        return self.norm_input(before if parallel else after - recording.mlp[layer])

    def run_layer(
        self,
        layer: int,
        stream: Stream,
        /,
        positions: Positions | None = None,
        cache: KVCache | None = None,
        **hooks: Unpack[Hooks],
    ) -> Stream:
        assert hooks.keys() <= set(HOOK_SITES), f"{list(hooks)} are not all sites"
        stream = apply_hook(hooks, "stream", layer, stream)
        outputs = self.head_outputs(layer, stream, positions, cache, **hooks)
        from_heads = self.attention.project_out(layer, outputs)
        return self.add_residuals(layer, stream, from_heads, **hooks)

    def run_from(
        self,
        first_layer: int,
        stream: Stream,
        /,
        positions: Positions | None = None,
        cache: KVCache | None = None,
        until: int | None = None,
        **hooks: Unpack[Hooks],
    ) -> Stream:
        """From the stream that enters `first_layer` to the final one, or the one before `until`."""
        until = self.arch.n_layers if until is None else until
        for layer in range(first_layer, until):
            stream = self.run_layer(layer, stream, positions, cache, **hooks)
        return apply_hook(hooks, "stream", until, stream)

    def __call__(self, ids: Ids, **hooks: Unpack[Hooks]) -> Stream:
        """The final stream, for one sequence or a batch of them."""
        return self.run_from(0, self.embed(ids), **hooks)

    def record(self, ids: Ids, *sites: Site) -> Recording:
        """A run that keeps every layer's value at these sites."""
        return self.record_from(self.embed(ids), *sites)

    def record_from(
        self,
        embedding: Stream,
        *sites: Site,
        positions: Positions | None = None,
        cache: KVCache | None = None,
        hooks: Hooks | None = None,
        until: int | None = None,
    ) -> Recording:
        kept = Recorded()
        recorders = kept.recorders(sites, hooks or {})
        final = self.run_from(0, embedding, positions, cache, until, **recorders)
        del kept.stream[-1:]  # which is the final one
        return Recording(**vars(kept), embedding=embedding, final=final)

    # From the final stream to predictions

    def uncapped_logits(self, normed: Stream) -> Float[Tensor, "*batch pos vocab"]:
        """Centred over the vocabulary, and before any cap."""
        return through(normed, self.weights.W_U).add_(self.weights.b_U)

    def cap(self, uncapped: Tensor, normed: Stream) -> Tensor:
        """The logits, apart from a constant in each row. A cap sees them with their mean."""
        if not self.arch.logit_cap:
            return uncapped
        mean_W_U = self.weights.extras["U_mean"][:-1, None]
        mean_b_U = self.weights.extras["U_mean"][-1]
        return capped(uncapped + normed @ mean_W_U + mean_b_U, self.arch.logit_cap)

    def logits(self, final: Stream) -> Float[Tensor, "*batch pos vocab"]:
        """Centred over the vocabulary."""
        normed = self.norm(final)
        logits = self.cap(self.uncapped_logits(normed), normed)
        return centre(logits) if self.arch.logit_cap else logits

    def logit_batches(self, final: Stream) -> Iterator[Float[Tensor, "rows vocab"]]:
        """The logits of every position in order, a bounded number at a time."""
        for rows in final.reshape(-1, self.arch.d_model).split(LOGIT_ROWS):
            yield self.logits(rows)

    def losses(self, final: Stream, targets: Int[Tensor, "*batch pos"]) -> Tensor:
        """Minus the log-probability of each target."""
        target_batches = targets.reshape(-1).split(LOGIT_ROWS)
        losses = [
            cross_entropy(logits, wanted, reduction="none")
            for logits, wanted in zip(self.logit_batches(final), target_batches, strict=True)
        ]
        return torch.cat(losses).view_as(targets)


def batches(sequences: Ids, tokens: int = BATCH_TOKENS) -> list[Int[Tensor, "batch pos"]]:
    """Sequences of one length, in batches of about so many tokens."""
    ids = torch.as_tensor(sequences)
    return list(ids.split(max(1, tokens // ids.shape[1])))
