"""A few rows, run on their texts and their contrasts, and then again with parts exchanged.

Nothing before the first differing token changes, and nothing below the patched layer does. So a
patched run has only the last positions and the later layers, and gives only a few logits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.patching.lead import Lead, Leads
from qkov.circuits.components import Head, Mlp, Node
from qkov.inputs.tasks import Row
from qkov.models.run.cache import KVCache
from qkov.models.run.hooks import Site, Trace
from qkov.models.run.model import Model
from qkov.models.run.shapes import HeadInput, PerHead, Positions, Stream

PatchSite = Literal["output", "pattern", "query", "key", "value"]
PATCH_SITES: tuple[PatchSite, ...] = get_args(PatchSite)
TRACED: tuple[Site, ...] = ("query", "key", "value", "output", "mlp")

# The most that the patched runs of a batch that go through the model together may hold.
TRIAL_TOKENS = 1024
TRIAL_KEYS = 8192


class Patch(NamedTuple):
    node: Node
    change: Float[Tensor, "row pos width"]  # added to a head's output, before W_O, or to an MLP's


def padded(texts: list[list[int]]) -> Tensor:
    """Padding comes last, where no real position sees it."""
    longest = max(map(len, texts))
    return torch.tensor([ids + [0] * (longest - len(ids)) for ids in texts])


def _cut_to(trace: Trace, positions: Positions) -> Trace:
    """The same run, with only these positions of each row."""

    def of_stream(stream: Stream) -> Stream:
        return stream.take_along_dim(positions[:, :, None], dim=1)

    def of_heads(by_layer: list[PerHead]) -> list[PerHead]:
        return [vectors.take_along_dim(positions[:, None, :, None], dim=2) for vectors in by_layer]

    return replace(
        trace,
        embedding=of_stream(trace.embedding),
        final=of_stream(trace.final),
        stream=[of_stream(stream) for stream in trace.stream],
        query=of_heads(trace.query),
        key=of_heads(trace.key),
        value=of_heads(trace.value),
        output=of_heads(trace.output),
        mlp=[of_stream(output) for output in trace.mlp],
    )


class PatchBatch:
    """`text` and `contrast` hold the changed positions alone, and `cache` the whole contrast."""

    def __init__(self, model: Model, rows: list[Row]) -> None:
        self.model = model
        self.rows = rows
        self.lead = Lead(model, rows)
        lengths = torch.tensor([len(row.text) for row in rows])
        self.from_end = torch.arange(rows[0].tail_length).flip(0)  # 0 at the last token
        self.positions = lengths[:, None] - 1 - self.from_end

        contrast_ids = padded([row.contrast for row in rows])
        whole = model.trace(contrast_ids, "stream", *TRACED)
        self.cache = KVCache(whole.key, whole.value)
        self.contrast = _cut_to(whole, self.positions)

        text_ids = padded([row.text for row in rows]).gather(1, self.positions)
        self.text = self.trace_from(model.embed(text_ids, self.positions), *TRACED)
        self.text_leads = self.lead(self.text.final)
        self.contrast_leads = self.lead(self.contrast.final)
        fitting = min(TRIAL_TOKENS // text_ids.numel(), TRIAL_KEYS // contrast_ids.numel())
        self.trials_together = max(1, fitting)

    def trace_from(self, embedding: Stream, *sites: Site) -> Trace:
        """A run of the changed positions alone."""
        return self.model.trace_from(embedding, *sites, positions=self.positions, cache=self.cache)

    def contrast_after(self, layer: int) -> Stream:
        return [*self.contrast.stream, self.contrast.final][layer + 1]

    def mlp_output(self, run: Trace, layer: int) -> Stream:
        return run.mlp[self.model.arch.mlps().index(Mlp(layer))]

    # What a patch does to its own head or MLP

    def output_change(self, node: Node) -> Float[Tensor, "row pos width"]:
        if isinstance(node, Head):
            return self.site_change(node.layer, "output")[:, node.head]
        return self.mlp_output(self.text, node.layer) - self.mlp_output(self.contrast, node.layer)

    def _output_change(self, layer: int, replaced: dict[HeadInput, PerHead]) -> PerHead:
        """How each head's output on the contrast moves, if some of its inputs are replaced."""
        queries = replaced.get("query", self.contrast.query[layer])
        keys = replaced.get("key", self.contrast.key[layer])
        values = replaced.get("value", self.contrast.value[layer])
        outputs = self.model.attention.attend(
            layer, queries, keys, values, self.positions, self.cache
        )
        return outputs - self.contrast.output[layer]

    def site_change(self, layer: int, site: PatchSite) -> PerHead:
        """For each head, what taking this site from the text adds to its output."""
        if site == "output":
            return self.text.output[layer] - self.contrast.output[layer]
        taken: tuple[HeadInput, ...] = ("query", "key") if site == "pattern" else (site,)
        return self._output_change(layer, {name: self.text.at(name)[layer] for name in taken})

    def _written(self, run: Trace, layer: int) -> PerHead:
        """Each head's output after any norm. Times W_O, it is the head's part of the stream."""
        return run.output[layer] / self.model.attention.output_scale(layer, run.output[layer])

    def written_change(self, layer: int) -> PerHead:
        return self._written(self.text, layer) - self._written(self.contrast, layer)

    def edge_change(
        self, site: HeadInput, earlier: Head, later: Head
    ) -> Float[Tensor, "row pos d_head"]:
        """What the later head's output gains, if one input has the earlier head's from the text."""
        model = self.model
        moved = self.written_change(earlier.layer)[:, earlier.head] @ model.weights.W_O[earlier]
        normed = model.norm_input(self.contrast.stream[later.layer] + moved)
        vectors = model.attention.vectors(site, later.layer, normed, self.positions)
        return self._output_change(later.layer, {site: vectors})[:, later.head]

    # What that does to the lead

    def _after_mlp(self, layer: int, changes: list[Stream]) -> Stream:
        """With a leading axis for the patches."""
        stream = self.contrast_after(layer) + torch.stack(changes)
        return stream[..., -1:, :] if layer == self.model.arch.n_layers - 1 else stream

    def _after_heads(self, layer: int, changes: list[tuple[Head, Tensor]]) -> Stream:
        """The same. Only a patched head's part is projected again."""
        attention = self.model.attention
        W_O = self.model.weights.W_O
        unpatched = attention.sum_heads(layer, self.contrast.output[layer])
        moved = torch.stack([change @ W_O[head] for head, change in changes])
        from_heads = attention.norm_sum(layer, unpatched + moved)
        stream = self.contrast.stream[layer]
        if layer == self.model.arch.n_layers - 1:  # so no later head reads the other positions
            return self.model.add_residuals(layer, stream[..., -1:, :], from_heads[..., -1:, :])
        return self.model.add_residuals(layer, stream, from_heads)

    def _last_layer(self, stream: Stream) -> Stream:
        """At the last position. The others give only their keys and values."""
        model = self.model
        layer = model.arch.n_layers - 1
        normed = model.norm_input(stream)
        last = self.positions[:, -1:]
        query = model.attention.vectors("query", layer, normed[..., -1:, :], last)
        keys = model.attention.vectors("key", layer, normed, self.positions)
        values = model.attention.vectors("value", layer, normed, self.positions)
        outputs = model.attention.attend(layer, query, keys, values, self.positions, self.cache)
        from_heads = model.attention.project_out(layer, outputs)
        return model.add_residuals(layer, stream[..., -1:, :], from_heads)

    def _patched_leads(self, patches: Sequence[Patch]) -> Leads:
        """Each patched run joins the others at its own layer, which keeps the products large."""
        last_layer = self.model.arch.n_layers - 1
        streams: list[Stream] = []
        for layer in range(patches[0].node.layer, last_layer + 1):
            if streams and layer == last_layer:
                streams = [self._last_layer(torch.cat(streams))]
            elif streams:
                streams = [
                    self.model.run_layer(layer, torch.cat(streams), self.positions, self.cache)
                ]
            joining = [patch for patch in patches if patch.node.layer == layer]
            if of_heads := [(node, change) for node, change in joining if isinstance(node, Head)]:
                streams.append(self._after_heads(layer, of_heads))
            if of_mlp := [change for node, change in joining if isinstance(node, Mlp)]:
                streams.append(self._after_mlp(layer, of_mlp))
        return self.lead(torch.cat(streams))

    def gains(self, patches: Iterator[Patch]) -> Leads:
        """The rise in each row's lead on the contrast, under each patch in turn.

        The patches come in the order of their layers, and within one, heads before the MLP.
        """
        leads = []
        while together := list(islice(patches, self.trials_together)):
            leads.append(self._patched_leads(together))
        return torch.cat(leads) - self.contrast_leads

    def kept(self, in_circuit: Float[Tensor, "layer head"]) -> Leads:
        """The gain on the text, with the heads that have 0 held at their contrast outputs."""

        def hold_others(layer: int, output: PerHead) -> PerHead:
            return self.contrast.output[layer].lerp(output, in_circuit[layer, :, None, None])

        embedding = self.text.embedding
        final = self.model.run_from(0, embedding, self.positions, self.cache, output=hold_others)
        return self.lead(final) - self.contrast_leads

    def lead_direction(self, run: Trace) -> Float[Tensor, "row 1 d_model"]:
        """What is written along this at the last position of either run is a push on its lead."""
        return self._direction / self.model.norm_scale(run.final[:, -1:])

    @cached_property
    def _direction(self) -> Float[Tensor, "row 1 d_model"]:
        return self.lead.direction(self.contrast.final, self.text.final)[:, None]

    def _pushes(self, run: Trace) -> Float[Tensor, "node row"]:
        direction = self.lead_direction(run)
        pushes = []
        for layer in range(self.model.arch.n_layers):
            for_each_head = self.model.attention.project_back(layer, direction)
            at_last = self._written(run, layer)[:, :, -1:]
            pushes.append((at_last * for_each_head).sum((2, 3)))
        pushes += [(output[:, -1:] * direction).sum(-1) for output in run.mlp]
        return torch.cat(pushes, dim=1).T

    def direct_gains(self) -> Float[Tensor, "node row"]:
        """How much more each head, and then each MLP, pushes the lead on the text."""
        return self._pushes(self.text) - self._pushes(self.contrast)
