"""A few rows of a task, run on their texts and their contrasts, and the patches between the two.

A patch takes something from the run on the text into the run on the contrast. Nothing before the
first differing token changes, so both runs and every patched one have only the positions after it.
"""

from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.components import Head, Node
from qkov.engine.baselines import taken_from
from qkov.engine.decomposition import Decomposition
from qkov.engine.edits import Edit, locate
from qkov.engine.metrics import LogitDifference
from qkov.engine.run import ModelRun
from qkov.inputs.tasks import Row
from qkov.models.run.hooks import Site
from qkov.models.run.model import Model
from qkov.models.run.shapes import HeadInput, PerHead

PatchSite = Literal["output", "pattern", "query", "key", "value"]
PATCH_SITES: tuple[PatchSite, ...] = get_args(PatchSite)
RECORDED: tuple[Site, ...] = ("query", "key", "value", "output", "mlp")


class HeadSite(NamedTuple):
    head: Head
    site: PatchSite


class HeadPosition(NamedTuple):
    head: Head
    from_end: int


def padded(texts: list[list[int]]) -> Tensor:
    """Texts of one length. Padding comes last, where no real position sees it."""
    longest = max(map(len, texts))
    return torch.tensor([ids + [0] * (longest - len(ids)) for ids in texts])


class PatchBatch:
    """The rows must have equally many positions from their first differing token on."""

    def __init__(self, model: Model, rows: list[Row]) -> None:
        self.model = model
        self.rows = rows
        self.lead = LogitDifference(
            model, [row.answer for row in rows], [row.versus for row in rows]
        )
        lengths = torch.tensor([len(row.text) for row in rows])
        self.from_end = torch.arange(rows[0].tail_length).flip(0)  # 0 at the last token
        self.positions = lengths[:, None] - 1 - self.from_end

        whole_contrast = ModelRun(
            model, padded([row.contrast for row in rows]), ("stream", *RECORDED)
        )
        self.contrast = whole_contrast.at(self.positions)
        text_ids = padded([row.text for row in rows]).gather(1, self.positions)
        self.text = replace(self.contrast, ids=text_ids, sites=RECORDED)
        self.text_leads = self.lead(self.text.recording.final)
        self.contrast_leads = self.lead(self.contrast.recording.final)
        # A layer's heads are patched one after another, and one computation serves them all.
        self._last_patched: tuple[tuple[int, PatchSite], PerHead] | None = None

    # Patches

    def output_patch(self, node: Node) -> Edit:
        return taken_from(self.text, node)

    def position_patch(self, target: HeadPosition) -> Edit:
        return self.output_patch(target.head).only_where(self.from_end == target.from_end)

    def outputs_with(self, layer: int, inputs: dict[HeadInput, PerHead]) -> PerHead:
        """A layer's heads' outputs on the contrast, with these inputs in the place of its own."""
        contrast = self.contrast.recording
        queries = inputs.get("query", contrast.query[layer])
        keys = inputs.get("key", contrast.key[layer])
        values = inputs.get("value", contrast.value[layer])
        cache = self.contrast.cache
        return self.model.attention.attend(layer, queries, keys, values, self.positions, cache)

    def site_patch(self, target: HeadSite) -> Edit:
        """As an edit of the head's output, so that an estimate includes the head's own softmax."""
        head, site = target
        if site == "output":
            return self.output_patch(head)
        taken: tuple[HeadInput, ...] = ("query", "key") if site == "pattern" else (site,)

        def patched(_: Tensor) -> Tensor:
            if self._last_patched is None or self._last_patched[0] != (head.layer, site):
                inputs = {name: self.text.recording.at(name)[head.layer] for name in taken}
                self._last_patched = (head.layer, site), self.outputs_with(head.layer, inputs)
            return self._last_patched[1][:, head.head]

        return Edit(locate(self.model, head), patched)

    # Direct effects

    @cached_property
    def _lead_direction(self) -> Float[Tensor, "row 1 d_model"]:
        return self.lead.direction(self.contrast.recording.final, self.text.recording.final)[
            :, None
        ]

    def direct_gains(self, nodes: list[Node]) -> Float[Tensor, "node row"]:
        """How much more each node pushes the lead on the text than on the contrast."""
        on_text, on_contrast = (
            Decomposition(self.model, run.recording).pushes(self._lead_direction)
            for run in (self.text, self.contrast)
        )
        return torch.stack([on_text[node] - on_contrast[node] for node in nodes]).squeeze(-1)
