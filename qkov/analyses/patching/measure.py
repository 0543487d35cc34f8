"""One task's measurements. Each goes over the rows a batch at a time, and keeps only sums."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from qkov.analyses.patching.batch import HeadSite, PatchBatch, PatchSite
from qkov.analyses.patching.batches import Batches, sample
from qkov.circuits.components import Node
from qkov.engine.edits import Edit
from qkov.engine.effects import Effect, Experiment, Mean, Target, estimated, measured, strongest
from qkov.inputs.tasks import Row
from qkov.measures.tasks import Performance
from qkov.models.run.model import Model

KEPT_BYTES = 2**27  # of batches, between one measurement and the next
Patch = Callable[[PatchBatch, Target], Edit]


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
