"""How far a metric moves with a baseline in a part's place.

1. Every target's effect is `estimated`, from one backward pass.
2. The `strongest` are chosen, as far as a budget goes.
3. Those are `measured`, by running the later layers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from qkov.engine.edits import Edit, Value
from qkov.engine.metrics import Metric
from qkov.engine.run import ModelRun

Target = TypeVar("Target")  # a component, or whatever else a baseline can make an edit of


class Effect(NamedTuple):
    effect: float  # the mean over the rows
    error: float  # its standard error
    exact: bool  # whether it was run, and not estimated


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


@dataclass(frozen=True)
class Experiment(Generic[Target]):
    """One batch of rows, with what takes a target's place in it, and the number to watch."""

    run: ModelRun
    baseline: Callable[[Target], Edit]
    metric: Metric

    def first_order(self, targets: Sequence[Target]) -> Iterator[Value]:
        """For each target, what each entry of its change adds to the metric's linear form."""
        edits = list(map(self.baseline, targets))
        gradients = self.run.gradients(self.metric, *{edit.spot.site for edit in edits})
        for (site, layer, part), change in edits:
            value, gradient = gradients[site, layer]
            yield (change(value[part]) - value[part]) * gradient[part]

    def change_for(self, rises: Tensor) -> Tensor:
        """The metric's, if its linear form rises by these."""
        metric = self.metric
        unchanged = metric.linear(metric.input_in(self.run.recording))
        return metric.from_linear(unchanged + rises) - metric.from_linear(unchanged)

    def estimates(self, targets: Sequence[Target]) -> Tensor:
        return self.change_for(
            torch.stack([rise.sum((-2, -1)) for rise in self.first_order(targets)])
        )

    def changes(self, targets: Sequence[Target]) -> Tensor:
        after = self.run.trials([[self.baseline(target)] for target in targets], self.metric)
        return after - self.metric(self.metric.input_in(self.run.recording))


def _effects(
    targets: Sequence[Target], changes: Iterable[Tensor], unit: float, exact: bool
) -> dict[Target, Effect]:
    if not targets:
        return {}
    mean = Mean(by_row.reshape(len(targets), -1) / unit for by_row in changes)
    columns = zip(targets, mean.value.tolist(), mean.error.tolist(), strict=True)
    return {target: Effect(effect, error, exact) for target, effect, error in columns}


def estimated(
    experiments: Iterable[Experiment[Target]], targets: Sequence[Target], unit: float = 1
) -> dict[Target, Effect]:
    """Each target's effect to first order, in multiples of `unit`: attribution patching."""
    return _effects(targets, (one.estimates(targets) for one in experiments), unit, exact=False)


def measured(
    experiments: Iterable[Experiment[Target]], targets: Sequence[Target], unit: float = 1
) -> dict[Target, Effect]:
    """Each target's effect once the later layers have run, in multiples of `unit`."""
    return _effects(targets, (one.changes(targets) for one in experiments), unit, exact=True)


def strongest(*rankings: Mapping[Target, float]) -> list[Target]:
    """The order in which to run targets: each ranking's largest in size, then its next, etc."""
    in_order = [sorted(sizes, key=lambda target: -abs(sizes[target])) for sizes in rankings]
    in_turn = chain.from_iterable(zip_longest(*in_order))
    return [target for target in dict.fromkeys(in_turn) if target is not None]
