"""One task's measurements. Each goes over the rows a batch at a time, and keeps only sums."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.patching.batch import Patch, PatchBatch, PatchSite
from qkov.analyses.patching.batches import Batches, sample
from qkov.analyses.patching.estimates import edge_gains, site_gains
from qkov.circuits.components import Head, Mlp, Node
from qkov.inputs.tasks import Row
from qkov.measures.tasks import Performance
from qkov.models.run.model import Model
from qkov.models.run.shapes import HEAD_INPUTS

KEPT_BYTES = 2**27  # of batches, between one measurement and the next


class SiteTrial(NamedTuple):
    head: Head
    site: PatchSite


class EdgeTrial(NamedTuple):
    head: Head  # the later one
    kind: str  # Q, K or V
    earlier: Head


class PositionTrial(NamedTuple):
    head: Head
    from_end: int


Trial = TypeVar("Trial")


class Effect(NamedTuple):
    """Both are shares of the gap."""

    effect: float
    error: float  # the standard error over the rows
    exact: bool


class Kept(NamedTuple):
    share: float  # of the gap
    most_missed: Head | None  # the head outside the circuit that would add most, by its gradient


class Mean:
    """Over the rows, which come in parts along the last axis."""

    def __init__(self, parts: Iterable[Tensor] = ()) -> None:
        self.count = 0
        self.total = torch.zeros(())
        self.squares = torch.zeros(())
        for values in parts:
            self.add(values)

    def add(self, values: Tensor) -> None:
        self.count += values.shape[-1]
        self.total = self.total + values.double().sum(-1)
        self.squares = self.squares + values.double().square().sum(-1)

    @property
    def value(self) -> Tensor:
        return self.total / self.count

    @property
    def error(self) -> Tensor:
        if self.count < 2:
            return torch.full_like(self.total, torch.nan)
        variance = (self.squares / self.count - self.value.square()).clamp(min=0)
        return (variance / (self.count - 1)).sqrt()


class Measurements:
    def __init__(self, model: Model, rows: Sequence[Row], name: str = "") -> None:
        self.model = model
        self.rows = rows
        self.name = name
        self.batches = Batches(model.arch, rows, partial(PatchBatch, model), KEPT_BYTES)

        on_text = Mean()
        on_contrast = Mean()
        gap = Mean()
        is_right = Mean()
        for batch in self._batches("leads"):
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
        """On so many of the rows, or on more if that few do not show the gap that all do."""
        while most < len(self.rows):
            fewer = Measurements(self.model, sample(self.rows, most), self.name)
            if fewer.performance.has_gap and fewer.gap * self.gap > 0:
                return fewer
            most *= 2
        return self

    def _batches(self, label: str) -> Iterable[PatchBatch]:
        return self.batches.with_progress(f"patching {self.name}: {label}")

    def _effects(self, trials: Sequence[Trial], gains: Mean, exact: bool) -> dict[Trial, Effect]:
        effects = (gains.value / self.gap).ravel().tolist()
        errors = (gains.error / abs(self.gap)).ravel().tolist()
        return {
            trial: Effect(effect, error, exact)
            for trial, effect, error in zip(trials, effects, errors, strict=True)
        }

    # From gradients, for all heads at once

    def every_site(self, sites: Sequence[PatchSite]) -> list[SiteTrial]:
        return [SiteTrial(head, site) for site in sites for head in self.model.arch.heads()]

    def estimated_sites(self, sites: Sequence[PatchSite]) -> dict[SiteTrial, Effect]:
        gains = Mean(site_gains(batch, sites) for batch in self._batches("estimates"))
        return self._effects(self.every_site(sites), gains, exact=False)

    def estimated_edges(self) -> dict[EdgeTrial, Effect]:
        total = torch.zeros(())
        for batch in self._batches("estimates of edges"):
            total = total + edge_gains(batch)
        shares = (total.double() / len(self.rows) / self.gap).flatten(3).flatten(1, 2).tolist()
        heads = self.model.arch.heads()
        return {
            EdgeTrial(later, kind, earlier): Effect(share, error=torch.nan, exact=False)
            for kind, of_kind in zip(HEAD_INPUTS, shares, strict=True)
            for earlier, from_earlier in zip(heads, of_kind, strict=True)
            for later, share in zip(heads, from_earlier, strict=True)
            if earlier.layer < later.layer
        }

    @cached_property
    def direct_shares(self) -> dict[Node, float]:
        gains = Mean(batch.direct_gains() for batch in self._batches("direct pushes"))
        nodes: list[Node] = [*self.model.arch.heads(), *self.model.arch.mlps()]
        return dict(zip(nodes, (gains.value / self.gap).tolist(), strict=True))

    # By running the patched model

    def run(
        self,
        label: str,
        nodes: Mapping[Trial, Node],
        change: Callable[[PatchBatch, Trial], Float[Tensor, "row pos width"]],
    ) -> dict[Trial, Effect]:
        """Each trial adds its `change` to its node's output."""
        trials = sorted(nodes, key=lambda one: (nodes[one].layer, isinstance(nodes[one], Mlp)))
        if not trials:
            return {}
        gains = Mean()
        for batch in self._batches(label):
            gains.add(batch.gains(Patch(nodes[trial], change(batch, trial)) for trial in trials))
        return self._effects(trials, gains, exact=True)

    def patch_outputs(self, nodes: Iterable[Node]) -> dict[Node, Effect]:
        return self.run("outputs", {node: node for node in nodes}, PatchBatch.output_change)

    def patch_sites(self, trials: Iterable[SiteTrial]) -> dict[SiteTrial, Effect]:
        of_layer = lru_cache(maxsize=1)(PatchBatch.site_change)  # a layer's heads come together

        def change(batch: PatchBatch, trial: SiteTrial) -> Tensor:
            return of_layer(batch, trial.head.layer, trial.site)[:, trial.head.head]

        return self.run("heads", {trial: trial.head for trial in trials}, change)

    def patch_edges(self, trials: Iterable[EdgeTrial]) -> dict[EdgeTrial, Effect]:
        def change(batch: PatchBatch, trial: EdgeTrial) -> Tensor:
            return batch.edge_change(HEAD_INPUTS[trial.kind], trial.earlier, trial.head)

        return self.run("edges", {trial: trial.head for trial in trials}, change)

    def patch_positions(self, trials: Iterable[PositionTrial]) -> dict[PositionTrial, Effect]:
        def change(batch: PatchBatch, trial: PositionTrial) -> Tensor:
            everywhere = batch.output_change(trial.head)
            is_patched = batch.from_end == trial.from_end
            return everywhere * is_patched[:, None]

        return self.run("positions", {trial: trial.head for trial in trials}, change)

    def kept_empty(self) -> float:
        """`kept` for no heads at all: what the last token's embedding and the MLPs make of it."""
        if all(row.text[-1] == row.contrast[-1] for row in self.rows):
            return 0.0  # since only heads bring other tokens to the last position
        arch = self.model.arch
        no_heads = torch.zeros(arch.n_layers, arch.n_heads)
        return float(Mean(batch.kept(no_heads) for batch in self.batches).value) / self.gap

    def kept(self, circuit: list[Head], enough: float = math.inf) -> Kept:
        """What is left of the gap when only these heads see the text.

        If that is `enough`, no further head is looked for, which spares a backward pass.
        """
        arch = self.model.arch
        heads = arch.heads()
        is_inside = torch.tensor([head in circuit for head in heads])
        mask = is_inside.float().requires_grad_()
        kept = Mean()
        slopes = torch.zeros(len(heads))
        for batch in self.batches:
            with torch.enable_grad():
                shares = batch.kept(mask.view(arch.n_layers, arch.n_heads)) / self.gap
                total = shares.sum()  # with grad_outputs, torch would first load sympy
            kept.add(shares.detach())
            if kept.count == len(self.rows) and kept.value >= enough:
                return Kept(float(kept.value), most_missed=None)
            slopes += torch.autograd.grad(total, mask)[0]
        most_missed = heads[int(slopes.masked_fill(is_inside, -torch.inf).argmax())]
        return Kept(float(kept.value), most_missed)
