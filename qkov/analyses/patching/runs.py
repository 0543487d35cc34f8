"""A few rows, run on their texts and their contrasts, and then again with parts exchanged.

Nothing before the first differing token changes, and nothing below the patched layer does. So a
patched run has only the last positions and the later layers, and gives only two logits.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.components import Head
from qkov.inputs.tasks import Row
from qkov.models.run.model import Hook, Model, PerHead, Stream

SITES = ("output", "pattern", "query", "key", "value")
INPUTS = {"Q": "query", "K": "key", "V": "value"}
Leads = Float[Tensor, "*trials row"]
CHANGED_TOKENS, WHOLE_TOKENS = 96, 1024  # of the rows that are held together
TRIAL_TOKENS, TRIAL_KEYS = 1024, 8192  # of the patched runs that go together


def chunks(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Rows with the same number of changed positions, few enough that memory stays bounded."""
    for changed, group in groupby(
        sorted(rows, key=lambda row: row.changed), lambda row: row.changed
    ):
        alike = list(group)
        longest = max(len(row.text) for row in alike)
        size = max(1, min(CHANGED_TOKENS // changed, WHOLE_TOKENS // longest))
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


class Run:
    """One side of the rows: whole keys and values, and everything else at the changed positions."""

    def __init__(self, model: Model, texts: list[list[int]], at: Tensor) -> None:
        longest = max(map(len, texts))
        padded = [ids + ids[-1:] * (longest - len(ids)) for ids in texts]
        trace = model.trace(padded, "stream", "query", "key", "value", "output")
        self.key, self.value = trace["key"], trace["value"]
        self.stream = [x.take_along_dim(at[:, :, None], 1) for x in trace["stream"]]
        self.query, self.output = (
            [x.take_along_dim(at[:, None, :, None], 2) for x in trace[site]]
            for site in ("query", "output")
        )
        # As the stream gets it, after any norm.
        self.written = [x / model.write_scale(n, x) for n, x in enumerate(self.output)]


class Runs:
    def __init__(self, model: Model, rows: list[Row]) -> None:
        self.model = model
        ends = torch.tensor([len(row.text) for row in rows])
        self.at = ends[:, None] - torch.arange(rows[0].changed, 0, -1)
        self.text = Run(model, [row.text for row in rows], self.at)
        self.contrast = Run(model, [row.contrast for row in rows], self.at)
        self.answers = torch.tensor([row.answer for row in rows])
        self.others = torch.tensor([row.versus for row in rows])
        keys = len(rows) * int(ends.max())
        self.trials_together = max(1, min(TRIAL_TOKENS // self.at.numel(), TRIAL_KEYS // keys))

    def lead(self, final: Stream) -> Leads:
        model, normed = self.model, self.model.norm(final[..., -1, :])
        answer, other = (
            model.cap(model.uncapped(normed, tokens), normed)
            for tokens in (self.answers, self.others)
        )
        return (answer - other)[..., 0]

    def among(self, site: str, layer: int, new: PerHead) -> PerHead:
        """The contrast's whole keys or values, with `new` at the changed positions."""
        old: Tensor = getattr(self.contrast, site)[layer]
        places = self.at[:, None, :, None].expand_as(new)
        return old.expand(*new.shape[:-2], -1, -1).scatter(-2, places, new)

    def whole_context(self) -> dict[str, Hook]:
        return {
            "key": lambda layer, new: self.among("key", layer, new),
            "value": lambda layer, new: self.among("value", layer, new),
        }

    def read(self, site: str, layer: int, x: Stream) -> PerHead:
        """Queries at the changed positions, or whole keys or values, if the stream there is x."""
        model = self.model
        new = model.place(site, layer, model.project(site, layer, model.read(x)), self.at)
        return new if site == "query" else self.among(site, layer, new)

    def output_with(self, layer: int, **replaced: PerHead) -> PerHead:
        """Every head's output on the contrast, with its query, key or value replaced."""
        q, k, v = (
            replaced.get(site, getattr(self.contrast, site)[layer]) for site in INPUTS.values()
        )
        return self.model.attend(layer, q, k, self.at) @ v

    def change(self, layer: int, site: str) -> PerHead:
        """What patching this site of a head adds to its output, for each head."""
        if site == "output":
            return self.text.output[layer] - self.contrast.output[layer]
        taken = ("query", "key") if site == "pattern" else (site,)
        patched = self.output_with(layer, **{x: getattr(self.text, x)[layer] for x in taken})
        return patched - self.contrast.output[layer]

    def moved(self, layer: int) -> PerHead:
        """Times W_O, it is how each head's part of the stream differs on the text."""
        return self.text.written[layer] - self.contrast.written[layer]

    def edge_change(self, kind: str, earlier: Head, later: Head) -> Float[Tensor, "row pos d_head"]:
        """What patching one edge adds to the later head's output."""
        moved = self.moved(earlier.layer)[:, earlier.head] @ self.model.weights.W_O[earlier]
        site, layer = INPUTS[kind], later.layer
        patched = self.output_with(
            layer, **{site: self.read(site, layer, self.contrast.stream[layer] + moved)}
        )
        return (patched - self.contrast.output[layer])[:, later.head]

    def _leads_from(self, layer: int, outputs: PerHead) -> Leads:
        model, last = self.model, self.model.arch.n_layers - 1
        x = model.finish(layer, self.contrast.stream[layer], outputs)
        for later in range(layer + 1, last):
            x = model.step(later, x, self.at, **self.whole_context())
        if layer < last:  # where the other positions give only their keys and values
            keys, values = self.read("key", last, x), self.read("value", last, x)
            x = model.step(
                last, x[..., -1:, :], self.at[:, -1:], key=lambda *_: keys, value=lambda *_: values
            )
        return self.lead(x)

    def gains(self, layer: int, trials: list[tuple[int, Tensor]]) -> Leads:
        """The rise in each row's lead, for each (head, what is added to its output) in turn."""
        outputs, leads = self.contrast.output[layer], []
        for start in range(0, len(trials), self.trials_together):
            some = trials[start : start + self.trials_together]
            patched = outputs.repeat(len(some), 1, 1, 1, 1)
            for n, (head, change) in enumerate(some):
                patched[n, :, head] += change
            leads.append(self._leads_from(layer, patched))
        return torch.cat(leads) - self.lead(self.contrast.stream[-1])

    def kept(self, circuit: Float[Tensor, "layer head"]) -> Leads:
        """The gain on the text, with the heads that have 0 held at their contrast outputs."""

        def hold_others(layer: int, output: Tensor) -> Tensor:
            return self.contrast.output[layer].lerp(output, circuit[layer, :, None, None])

        final = self.model.resume(
            0, self.text.stream[0], self.at, output=hold_others, **self.whole_context()
        )
        return self.lead(final) - self.lead(self.contrast.stream[-1])

    def direct(self, layer: int) -> Float[Tensor, "head row"]:
        """How much more each head pushes the lead on the text than on the contrast."""
        outputs = self.model.weights.W_U.T
        direction = outputs[self.answers] - outputs[self.others]

        def push(run: Run) -> Tensor:
            wanted = direction[:, None] / self.model.norm_scale(run.stream[-1][:, -1:])
            return (run.written[layer][:, :, -1:] * self.model.reading(layer, wanted)).sum((2, 3)).T

        return push(self.text) - push(self.contrast)
