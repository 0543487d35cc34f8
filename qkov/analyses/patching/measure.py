"""One task's measurements.

Each goes over the rows a batch at a time and keeps only sums, so that memory stays bounded.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, groupby
from typing import Generic, TypeVar

from qkov.analyses.patching.batch import HeadSite, PatchBatch, PatchSite
from qkov.circuits.architecture import Architecture
from qkov.circuits.components import Node
from qkov.engine.edits import Edit
from qkov.engine.effects import Effect, Experiment, Mean, Target, estimated, measured, strongest
from qkov.inputs.tasks import MOST_ROWS, Row
from qkov.measures.tasks import Performance
from qkov.models.run.model import Model
from qkov.runtime.progress import progress

Batch = TypeVar("Batch")

# The most that one batch holds: from the first differing token on, and in all.
CHANGED_TOKENS = 96
WHOLE_TOKENS = 1024
# The vectors that a batch stores for each layer: of any token, and besides of a changed one.
STORED_FOR_ALL = 2
STORED_FOR_CHANGED = 11
FLOAT_BYTES = 4
KEPT_BYTES = 2**27  # of batches, between one measurement and the next
Patch = Callable[[PatchBatch, Target], Edit]


def sample(rows: Sequence[Row], most: int) -> list[Row]:
    """The first row, which is the example, and a fixed draw of the others, in their order.

    Files are often sorted by kind, so their first rows would not stand for the rest. A larger
    sample has all of a smaller one.
    """
    others = list(range(1, len(rows)))
    random.Random(0).shuffle(others)
    return [rows[place] for place in (0, *sorted(others[: most - 1]))]


def grouped(rows: Sequence[Row], most_rows: int = MOST_ROWS) -> Iterator[list[Row]]:
    """Rows with the same number of changed positions, few enough that memory stays bounded."""
    in_order = sorted(rows, key=lambda row: row.tail_length)
    for n_changed, group in groupby(in_order, key=lambda row: row.tail_length):
        alike = list(group)
        longest = max(len(row.text) for row in alike)
        size = max(1, min(most_rows, CHANGED_TOKENS // n_changed, WHOLE_TOKENS // longest))
        for start in range(0, len(alike), size):
            yield alike[start : start + size]


def _stored_bytes(arch: Architecture, rows: list[Row]) -> int:
    longest = max(len(row.text) for row in rows)
    vectors = STORED_FOR_ALL * longest + STORED_FOR_CHANGED * rows[0].tail_length
    return len(rows) * vectors * arch.n_layers * arch.d_model * FLOAT_BYTES


class Batches(Generic[Batch]):
    """The first is kept once it is made, and as many more as fit. The rest are made on each use."""

    def __init__(
        self,
        arch: Architecture,
        rows: Sequence[Row],
        make: Callable[[list[Row]], Batch],
        kept_bytes: int,
        most_rows: int = MOST_ROWS,
        name: str = "",
    ) -> None:
        self.name = name  # for progress
        self.groups = list(grouped(rows, most_rows))
        self._make = make
        self._kept: dict[int, Batch] = {}
        running_totals = accumulate(_stored_bytes(arch, group) for group in self.groups)
        self._n_kept = max(1, sum(total <= kept_bytes for total in running_totals))

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, place: int) -> Batch:
        if place >= self._n_kept:
            return self._make(self.groups[place])
        if place not in self._kept:
            self._kept[place] = self._make(self.groups[place])
        return self._kept[place]

    def __iter__(self) -> Iterator[Batch]:
        return (self[place] for place in range(len(self)))

    def with_progress(self, label: str) -> Iterable[Batch]:
        """A few batches that are all kept go by too quickly to be worth a bar."""
        return (
            self if len(self) <= self._n_kept else progress(f"{self.name}: {label}", self, "batch")
        )


class Measurements:
    """Every effect is a share of the gap on these rows."""

    def __init__(self, model: Model, rows: Sequence[Row], name: str = "") -> None:
        self.model = model
        self.rows = rows
        self.name = name
        make_batch = partial(PatchBatch, model)
        self.batches = Batches(model.arch, rows, make_batch, KEPT_BYTES, name=f"patching {name}")

        on_text = Mean()
        on_contrast = Mean()
        gap = Mean()
        is_right = Mean()
        for batch in self.batches.with_progress("leads"):
            on_text.add(batch.text_leads)
            on_contrast.add(batch.contrast_leads)
            gap.add(batch.text_leads - batch.contrast_leads)
            is_right.add(batch.text_leads > 0)
        self.performance = Performance(
            prompts=len(rows),
            clean=float(on_text.value),
            contrast=float(on_contrast.value),
            gap_error=float(gap.error),
            accuracy=float(is_right.value),
        )
        self.gap = self.performance.gap

    def sampled(self, most: int) -> "Measurements":
        """Those of so many of the rows, or of more if that few do not show the gap that all do."""
        while most < len(self.rows):
            fewer = Measurements(self.model, sample(self.rows, most), self.name)
            if fewer.performance.has_gap and fewer.gap * self.gap > 0:
                return fewer
            most *= 2
        return self

    def _experiments(self, label: str, patch: Patch[Target]) -> Iterator[Experiment[Target]]:
        for batch in self.batches.with_progress(label):
            yield Experiment(batch.contrast, partial(patch, batch), batch.lead)

    def estimates(self, targets: Sequence[Target], patch: Patch[Target]) -> dict[Target, Effect]:
        """The effects of these patches, from gradients."""
        return estimated(self._experiments("estimates", patch), targets, unit=self.gap)

    def patched(
        self, label: str, targets: Sequence[Target], patch: Patch[Target]
    ) -> dict[Target, Effect]:
        """The effects of these patches, from running them."""
        return measured(self._experiments(label, patch), targets, unit=self.gap)

    def output_effects(self, nodes: Sequence[Node]) -> dict[Node, Effect]:
        return self.patched("outputs", nodes, PatchBatch.output_patch)

    @cached_property
    def direct_shares(self) -> dict[Node, float]:
        nodes: list[Node] = [*self.model.arch.heads(), *self.model.arch.mlps()]
        gains = Mean(
            batch.direct_gains(nodes) for batch in self.batches.with_progress("direct pushes")
        )
        return dict(zip(nodes, (gains.value / self.gap).tolist(), strict=True))

    def site_effects(
        self, sites: Sequence[PatchSite], budget: int, negligible: float
    ) -> dict[HeadSite, Effect]:
        """Of every head at these sites. If not all are run, outputs and the rest take turns."""
        targets = [HeadSite(head, site) for site in sites for head in self.model.arch.heads()]
        if len(targets) <= budget and not negligible:
            return self.patched("heads", targets, PatchBatch.site_patch)
        estimates = self.estimates(targets, PatchBatch.site_patch)
        # Where later heads undo a push, gradients miss what is left.
        worth_running = {
            target: estimate.effect
            for target, estimate in estimates.items()
            if max(abs(estimate.effect), abs(self.direct_shares[target.head])) >= negligible
        }
        outputs = {
            target: size for target, size in worth_running.items() if target.site == "output"
        }
        chosen = set(strongest(outputs, worth_running)[:budget])
        in_order = [target for target in targets if target in chosen]
        return estimates | self.patched("heads", in_order, PatchBatch.site_patch)
