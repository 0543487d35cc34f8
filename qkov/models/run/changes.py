"""Hooks that change what some components put out, at every position."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import EllipsisType
from typing import NamedTuple, cast

from torch import Tensor

from qkov.circuits.components import Component, End, Head, Mlp, Neuron
from qkov.models.run.hooks import Hooks, Site
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError

# From a component's output to what takes its place. That is [..., pos, d_head] for a head,
# [..., pos] for a neuron, and [..., pos, d_model] for an MLP or the embedding.
Change = Callable[[Tensor], Tensor]
Index = tuple[EllipsisType | slice | int, ...]
ALL = slice(None)


class Spot(NamedTuple):
    """A part of the value at a site."""

    site: Site
    layer: int
    part: Index

    def in_row(self, row: int) -> "Spot":
        """In one sequence of a batch."""
        return self._replace(part=(row, *self.part))


class Edit(NamedTuple):
    spot: Spot
    change: Change


def _known(model: Model) -> str:
    """What can be changed, for a message."""
    arch = model.arch
    if not arch.n_layers:
        return "It has no layers, so nothing can be changed."
    kinds = ["the embedding", f"heads L0H0 to {arch.heads()[-1]}"]
    if mlps := arch.mlps():
        kinds.append(f"{mlps[0]} to {mlps[-1]}")
        if n_neurons := model.mlps.n_neurons(mlps[0].layer):
            kinds.append(f"neurons such as {Neuron(mlps[0].layer, n_neurons - 1)}")
    return f"It has {', '.join(kinds)}."


def locate(model: Model, component: Component) -> Spot:
    """Where a component's output is."""
    layers = dict(enumerate(model.arch.layers))
    match component:
        case End.EMBEDDING if layers:
            return Spot("stream", 0, (...,))
        case Head(layer, head) if layer in layers and head < model.arch.n_heads:
            return Spot("output", layer, (..., head, ALL, ALL))
        case Mlp(layer) if layer in layers and layers[layer].mlp != "none":
            return Spot("mlp", layer, (...,))
        case Neuron(layer, neuron) if layer in layers and neuron < model.mlps.n_neurons(layer):
            return Spot("neurons", layer, (..., neuron))
    raise QkovError(f"This model has no {component} that a later part reads. {_known(model)}")


def _edited(edits: list[Edit], layer: int, value: Tensor) -> Tensor | None:
    in_layer = [edit for edit in edits if edit.spot.layer == layer]
    if not in_layer:
        return None
    changed = value.clone()
    for spot, change in in_layer:
        changed[spot.part] = change(changed[spot.part])
    return changed


def editing(edits: Iterable[Edit]) -> Hooks:
    """Edits of one spot act in turn."""
    by_site: dict[Site, list[Edit]] = {}
    for edit in edits:
        by_site.setdefault(edit.spot.site, []).append(edit)
    return cast(Hooks, {site: partial(_edited, own) for site, own in by_site.items()})


def changing(model: Model, changes: Mapping[Component, Change]) -> Hooks:
    return editing(Edit(locate(model, component), change) for component, change in changes.items())
