"""A few rows, run on their texts and their contrasts, and then again with parts exchanged.

Nothing before the first differing token changes, and nothing below the patched layer does. So a
patched run has only the last positions and the later layers, and gives only a few logits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Literal, NamedTuple, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.patching.lead import Lead, Leads
from qkov.circuits.components import Head
from qkov.inputs.tasks import Row
from qkov.models.run.cache import KVCache
from qkov.models.run.hooks import Trace
from qkov.models.run.model import Model
from qkov.models.run.shapes import HeadInput, PerHead, Positions, Stream

PatchSite = Literal["output", "pattern", "query", "key", "value"]
PATCH_SITES: tuple[PatchSite, ...] = get_args(PatchSite)

# The most that one batch of rows holds: from the first differing token on, and in all.
CHANGED_TOKENS = 96
WHOLE_TOKENS = 1024
# The same for the patched runs of it that go through the model together.
TRIAL_TOKENS = 1024
TRIAL_KEYS = 8192


class Patch(NamedTuple):
    head: Head
    change: Float[Tensor, "row pos d_head"]  # what is added to its output


def row_batches(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Rows with the same number of changed positions, few enough that memory stays bounded."""
    in_order = sorted(rows, key=lambda row: row.tail_length)
    for n_changed, group in groupby(in_order, key=lambda row: row.tail_length):
        alike = list(group)
        longest = max(len(row.text) for row in alike)
        size = max(1, min(CHANGED_TOKENS // n_changed, WHOLE_TOKENS // longest))
        for start in range(0, len(alike), size):
            yield alike[start : start + size]


def _padded(texts: list[list[int]]) -> Tensor:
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
    )


class PatchBatch:
    """`text` and `contrast` hold the changed positions alone, and `cache` the whole contrast."""

    def __init__(self, model: Model, rows: list[Row]) -> None:
        self.model = model
        self.lead = Lead(model, rows)
        lengths = torch.tensor([len(row.text) for row in rows])
        self.from_end = torch.arange(rows[0].tail_length).flip(0)  # 0 at the last token
        self.positions = lengths[:, None] - 1 - self.from_end

        contrast_ids = _padded([row.contrast for row in rows])
        whole = model.trace(contrast_ids, "stream", "query", "key", "value", "output")
        self.cache = KVCache(whole.key, whole.value)
        self.contrast = _cut_to(whole, self.positions)

        text_ids = _padded([row.text for row in rows]).gather(1, self.positions)
        self.text = model.trace_from(
            model.embed(text_ids, self.positions),
            *("query", "key", "value", "output"),
            positions=self.positions,
            cache=self.cache,
        )
        self.text_leads = self.lead(self.text.final)
        self.contrast_leads = self.lead(self.contrast.final)
        fitting = min(TRIAL_TOKENS // text_ids.numel(), TRIAL_KEYS // contrast_ids.numel())
        self.trials_together = max(1, fitting)

    # What a patch does to its own head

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

    def _stream_after(self, layer: int, patches: list[Patch]) -> Stream:
        """With a leading axis for the patches. Only a patched head's part is projected again."""
        attention = self.model.attention
        W_O = self.model.weights.W_O
        unpatched = attention.sum_heads(layer, self.contrast.output[layer])
        moved = torch.stack([patch.change @ W_O[patch.head] for patch in patches])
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
        for layer in range(patches[0].head.layer, last_layer + 1):
            if streams and layer == last_layer:
                streams = [self._last_layer(torch.cat(streams))]
            elif streams:
                streams = [
                    self.model.run_layer(layer, torch.cat(streams), self.positions, self.cache)
                ]
            joining = [patch for patch in patches if patch.head.layer == layer]
            if joining:
                streams.append(self._stream_after(layer, joining))
        return self.lead(torch.cat(streams))

    def gains(self, patches: Iterator[Patch]) -> Leads:
        """The rise in each row's lead on the contrast, under each patch in turn.

        The patches come in the order of their layers.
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

    def direct_gains(self) -> Float[Tensor, "layer head row"]:
        """How much more each head pushes the lead on the text than on the contrast."""
        model = self.model
        direction = self.lead.direction(self.contrast.final, self.text.final)[:, None]

        def push(run: Trace, layer: int) -> Float[Tensor, "head row"]:
            normed_direction = direction / model.norm_scale(run.final[:, -1:])
            for_each_head = model.attention.project_back(layer, normed_direction)
            at_last = self._written(run, layer)[:, :, -1:]
            return (at_last * for_each_head).sum((2, 3)).T

        layers = range(model.arch.n_layers)
        return torch.stack(
            [push(self.text, layer) - push(self.contrast, layer) for layer in layers]
        )
