"""Changes to the model as people write them, such as {"L9H9": 0, "MLP10": "mean"}."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from qkov.circuits.components import Component, Head, parse_component
from qkov.measures.terms import TOP_RUNG
from qkov.models.run.changes import Edit, locate
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from qkov.api.loaded import Loaded

How = float | Literal["mean", "described"]
MOST_SCALE = 1000  # far beyond any use, and short of overflowing


def _component(model: Model, name: object) -> Component:
    component = Head(*name) if isinstance(name, tuple) else parse_component(str(name))
    if component is None:
        raise QkovError(
            f"change: {str(name)!r:.60} names no part. Write a head as L9H9, an MLP as MLP10, a "
            "neuron as MLP10N2326, or embedding."
        )
    locate(model, component)
    return component


def _how(component: Component, how: object) -> How:
    if how == "mean":
        return "mean"
    if how == "described" and isinstance(component, Head):
        return "described"
    if isinstance(how, Real) and math.fabs(how) <= MOST_SCALE:
        return float(how)
    words = '"mean" or "described"' if isinstance(component, Head) else 'or "mean"'
    raise QkovError(
        f"change: {component} has {how!r:.60}, but takes a number from {-MOST_SCALE} to "
        f"{MOST_SCALE}, {words}."
    )


class Changes:
    def __init__(self, loaded: "Loaded", given: object) -> None:
        if not isinstance(given, Mapping | None):
            raise QkovError(
                f'change is {given!r:.60}, but must be a mapping such as {{"L9H9": 0}}.'
            )
        self.loaded = loaded
        self.how: dict[Component, How] = {}
        for name, how in (given or {}).items():
            component = _component(loaded.model, name)
            self.how[component] = _how(component, how)

    def _scaled(self, component: Component, scale: float) -> Edit:
        """A head's values are scaled, so that its push can still be split by source."""
        spot = locate(self.loaded.model, component)
        if isinstance(component, Head):
            spot = spot._replace(site="value")
        return Edit(spot, lambda output: scale * output)

    def _described(self, heads: list[Head], ids: list[int], start: int) -> Iterator[Edit]:
        batch = torch.tensor([ids])

        def replacing(head: Head, site: Literal["pattern", "value"], of_layer: Tensor) -> Edit:
            own = of_layer[0, head.head, start:].clone()
            return Edit(locate(self.loaded.model, head)._replace(site=site), lambda _: own)

        for layer in sorted({head.layer for head in heads}):
            patterns = self.loaded.surrogate.patterns(layer, batch)[TOP_RUNG]
            values = self.loaded.surrogate.values(layer, batch)
            for head in heads:
                if head.layer == layer:
                    yield replacing(head, "pattern", patterns)
                    yield replacing(head, "value", values)

    def edits(self, ids: list[int], start: int = 0) -> list[Edit]:
        """For a run of this text's positions from `start` on."""
        model = self.loaded.model
        edits = [
            self._scaled(part, how) for part, how in self.how.items() if isinstance(how, float)
        ]
        at_mean = [part for part, how in self.how.items() if how == "mean"]
        edits += [self.loaded.means.ablation(model, part, start) for part in at_mean]
        described = [head for head in model.arch.heads() if self.how.get(head) == "described"]
        return [*edits, *self._described(described, ids, start)]
