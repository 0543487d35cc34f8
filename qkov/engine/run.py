"""The one driver of a changed model.

A `ModelRun` is a run of some texts, perhaps with edits of its own. A *trial* is that run with more
edits. Trials go through the model together, stacked along a first axis, and each joins the stack
at its first edit: what comes before that is already in the run's recording.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from qkov.engine.edits import Edit, Spot, editing, watching
from qkov.engine.metrics import Metric
from qkov.models.run.cache import KVCache
from qkov.models.run.hooks import Hooks, Recording, Site, apply_hook
from qkov.models.run.model import Model
from qkov.models.run.shapes import Positions, Stream

Trial = Sequence[Edit]

JOINING_SITES: tuple[Site, ...] = ("stream", "output")  # which trials start from
AFTER_ATTENTION: tuple[Site, ...] = ("output", "neurons", "mlp")
# The most that the trials which go through the model together may hold.
TRIAL_TOKENS = 1024
TRIAL_KEYS = 8192


class Gradient(NamedTuple):
    value: Tensor
    gradient: Tensor


def _start_of(trial: Trial) -> tuple[int, bool]:
    """The layer of a trial's first edit, and whether that comes after the layer's attention."""
    return min((edit.spot.layer, edit.spot.site in AFTER_ATTENTION) for edit in trial)


def _joined(stack: Tensor, unchanged: Tensor, n_trials: int) -> Tensor:
    return torch.cat([stack, unchanged.expand(n_trials, *unchanged.shape)])


@dataclass
class ModelRun:
    """It runs when its recording is first read. With a cache, `ids` stand at `cached_positions`."""

    model: Model
    ids: Int[Tensor, "*batch pos"]
    sites: tuple[Site, ...] = JOINING_SITES  # that the recording keeps
    edits: Sequence[Edit] = ()
    cached_positions: Positions | None = None
    cache: KVCache | None = None
    until: int | None = None  # the layer before which it stops, where a metric needs no later one

    @property
    def positions(self) -> Positions:
        whole_text = torch.arange(self.ids.shape[-1])
        return whole_text if self.cached_positions is None else self.cached_positions

    @property
    def is_word(self) -> Bool[Tensor, "*batch pos"]:
        """Everywhere but on a leading BOS."""
        bos = self.model.arch.bos
        return (self.positions > 0) | (self.ids != (-1 if bos is None else bos))

    @cached_property
    def embedding(self) -> Stream:
        return self.model.embed(self.ids, self.positions)

    def _recorded(self, embedding: Stream, sites: Sequence[Site], edits: Trial = ()) -> Recording:
        hooks = editing([*self.edits, *edits])
        return self.model.record_from(
            embedding,
            *sites,
            positions=self.positions,
            cache=self.cache,
            hooks=hooks,
            until=self.until,
        )

    @cached_property
    def recording(self) -> Recording:
        return self._recorded(self.embedding, self.sites)

    def read(self, spots: Sequence[Spot]) -> list[Tensor]:
        """The values at these spots. Nothing else is kept, and no later layer runs."""
        values = [torch.empty(0)] * len(spots)
        watchers = [
            watching(spot, partial(values.__setitem__, place)) for place, spot in enumerate(spots)
        ]
        until = max(spot.layer + (spot.site != "stream") for spot in spots)
        hooks = editing([*self.edits, *watchers])
        self.model.run_from(0, self.embedding, self.positions, self.cache, until, **hooks)
        return values

    def at(self, positions: Int[Tensor, "batch kept"]) -> "ModelRun":
        """This run of whole texts, of which trials run only these positions of each row.

        The others keep their keys and values, which the recording must have.
        """

        def cut(value: Tensor) -> Tensor:
            one_for_heads = (1,) * (value.ndim - 3)
            index = positions.view(len(positions), *one_for_heads, -1, 1)
            return value.take_along_dim(index, dim=-2)

        cache = KVCache(self.recording.key, self.recording.value)
        run = replace(
            self, ids=self.ids.gather(1, positions), cached_positions=positions, cache=cache
        )
        run.recording = self.recording.mapped(cut)
        return run

    # Gradients

    def differentiable(self, *sites: Site, edits: Trial = ()) -> Recording:
        """The run again, with any more edits, as a recording that autograd can go back through."""
        with torch.enable_grad():
            return self._recorded(self.embedding.detach().requires_grad_(), sites, edits)

    def gradients(
        self, metric: Metric, *sites: Site, edits: Trial = ()
    ) -> dict[tuple[Site, int], Gradient]:
        """Of the metric's linear form, summed over the rows, by site and layer."""
        recording = self.differentiable(*{*sites, *metric.sites}, edits=edits)
        values = recording.values(*sites)
        with torch.enable_grad():
            total = metric.linear(metric.input_in(recording)).sum()
        gradients = torch.autograd.grad(total, list(values.values()), materialize_grads=True)
        return {
            place: Gradient(value.detach(), gradient)
            for (place, value), gradient in zip(values.items(), gradients, strict=True)
        }

    # Trials

    def trials(self, trials: Sequence[Trial], metric: Metric, together: int = 0) -> Tensor:
        """The metric after each trial, along a first axis. So many run together, or as fit."""
        n_keys = self.cache.keys[0][..., 0, :, 0].numel() if self.cache else self.ids.numel()
        together = together or max(1, min(TRIAL_TOKENS // self.ids.numel(), TRIAL_KEYS // n_keys))
        seen = [torch.empty(0)] * len(trials)
        if metric.spot:
            trials = [
                [*trial, watching(metric.spot, partial(seen.__setitem__, place))]
                for place, trial in enumerate(trials)
            ]
        order = sorted(range(len(trials)), key=lambda place: _start_of(trials[place]))
        results = []
        for start in range(0, len(order), together):
            places = order[start : start + together]
            final = self._final_streams([trials[place] for place in places], metric.reads_last_only)
            results.append(
                metric(torch.stack([seen[at] for at in places]) if metric.spot else final)
            )
        return torch.cat(results)[torch.tensor(order).argsort()]

    def _final_streams(self, trials: list[Trial], last_only: bool) -> Stream:
        """Of trials in the order of their starts. With `last_only`, other positions may be cut."""
        model = self.model
        n_layers = model.arch.n_layers if self.until is None else self.until
        starts = Counter(map(_start_of, trials))
        tried = [edit.in_trial(place) for place, trial in enumerate(trials) for edit in trial]
        # What joins from the recording has the run's own edits already.
        own, only_tried, both = editing(self.edits), editing(tried), editing([*self.edits, *tried])
        in_attention: Hooks = both | {"output": partial(apply_hook, own, "output")}
        edited = {(spot.site, spot.layer) for spot, _ in (*self.edits, *tried)}
        after_last_heads = {("neurons", n_layers - 1), ("mlp", n_layers - 1), ("stream", n_layers)}
        may_cut = last_only and edited.isdisjoint(after_last_heads)  # edits see every position

        stream = self.embedding.expand(starts[0, False], *self.embedding.shape)
        for layer in range(min(starts)[0], n_layers + 1):
            if len(stream):
                stream = apply_hook(own, "stream", layer, stream)
            if layer and starts[layer, False]:
                stream = _joined(stream, self.recording.streams[layer], starts[layer, False])
            stream = apply_hook(only_tried, "stream", layer, stream)
            if layer == n_layers:
                break

            outputs = []
            if len(stream):
                outputs = [
                    model.head_outputs(layer, stream, self.positions, self.cache, **in_attention)
                ]
            if starts[layer, True]:
                stream = _joined(stream, self.recording.stream[layer], starts[layer, True])
                outputs += [self.recording.output[layer][None]] * starts[layer, True]
            output = apply_hook(only_tried, "output", layer, torch.cat(outputs))
            if may_cut and layer == n_layers - 1:
                stream, output = stream[..., -1:, :], output[..., -1:, :]
            from_heads = model.attention.project_out(layer, output)
            stream = model.add_residuals(layer, stream, from_heads, **both)
        return stream
