"""Where a component's value is in the running model, and hooks that change it there."""

from collections.abc import Callable, Iterable
from functools import partial
from types import EllipsisType
from typing import NamedTuple, cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.circuits.components import AllNeurons, Component, End, Head, Mlp, Neuron, Resid
from qkov.models.run.hooks import Hooks, Site
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError

Value = Float[Tensor, "*batch pos width"]  # a neuron's has a width of 1
Change = Callable[[Value], Value]
ALL = slice(None)
OUTPUT_SITES: tuple[Site, ...] = ("stream", "output", "neurons", "mlp")  # where components are


class Spot(NamedTuple):
    """A part of the value at a site. The last two axes of its index are position and width."""

    site: Site
    layer: int
    part: tuple[EllipsisType | slice | int | list[int], ...] = (..., ALL, ALL)

    def at(self, places: list[int]) -> "Spot":
        """At these of the positions that are run."""
        return self._replace(part=(*self.part[:-2], places, self.part[-1]))


class Edit(NamedTuple):
    spot: Spot
    change: Change

    def only_where(self, mask: Bool[Tensor, "*batch pos"]) -> "Edit":
        return Edit(
            self.spot, lambda value: torch.where(mask[..., None], self.change(value), value)
        )

    def in_trial(self, trial: int) -> "Edit":
        """In one of the trials that are stacked along a first axis."""
        return Edit(self.spot._replace(part=(trial, *self.spot.part)), self.change)


def _known(model: Model) -> str:
    """The parts that a model has, for a message."""
    arch = model.arch
    kinds = ["the embedding", f"resid0 to {Resid(arch.n_layers)}"]
    if heads := arch.heads():
        kinds.append(f"heads {heads[0]} to {heads[-1]}")
    if mlps := arch.mlps():
        kinds.append(f"{mlps[0]} to {mlps[-1]}")
        if n_neurons := model.mlps.n_neurons(mlps[0].layer):
            kinds.append(f"neurons such as {Neuron(mlps[0].layer, n_neurons - 1)}")
    return ", ".join(kinds)


def locate(model: Model, component: Component) -> Spot:
    """Where a component's output is."""
    layers = dict(enumerate(model.arch.layers))
    match component:
        case End.EMBEDDING:
            return Spot("stream", 0)
        case Resid(layer) if layer <= len(layers):
            return Spot("stream", layer)
        case Head(layer, head) if layer in layers and head < model.arch.n_heads:
            return Spot("output", layer, (..., head, ALL, ALL))
        case Mlp(layer) if layer in layers and layers[layer].mlp != "none":
            return Spot("mlp", layer)
        case AllNeurons(layer) if layer in layers and model.mlps.n_neurons(layer):
            return Spot("neurons", layer)
        case Neuron(layer, neuron) if layer in layers and neuron < model.mlps.n_neurons(layer):
            return Spot("neurons", layer, (..., ALL, slice(neuron, neuron + 1)))
    raise QkovError(
        f"This model has no {component} that a later part reads. It has {_known(model)}."
    )


def watching(spot: Spot, see: Callable[[Value], object]) -> Edit:
    """An edit that shows the value to `see`, and leaves it as it is."""

    def change(value: Value) -> Value:
        see(value)
        return value

    return Edit(spot, change)


def _edited(by_layer: dict[int, list[Edit]], layer: int, value: Tensor) -> Tensor | None:
    if layer not in by_layer:
        return None
    changed = value.clone()
    for spot, change in by_layer[layer]:
        changed[spot.part] = change(changed[spot.part].clone())
    return changed


def editing(edits: Iterable[Edit]) -> Hooks:
    """Hooks that make these edits. Those of one spot act in turn."""
    by_site: dict[Site, dict[int, list[Edit]]] = {}
    for edit in edits:
        by_site.setdefault(edit.spot.site, {}).setdefault(edit.spot.layer, []).append(edit)
    return cast(Hooks, {site: partial(_edited, own) for site, own in by_site.items()})


# qkov's runner folds value biases away, and leaves a stream's mean in. Users' values are those of
# a plain hook on transformers, so that probes and vectors carry over.


def _value_bias(model: Model, component: Component) -> Tensor | float:
    return model.weights.extras["b_V"][component] if isinstance(component, Head) else 0.0


def as_hooked(model: Model, component: Component, value: Value) -> Value:
    """A component's value as a plain hook sees it, less any mean that no layer reads."""
    if isinstance(component, End | Resid | Mlp):
        return model.without_mean(value)
    return value + _value_bias(model, component)


def hooked_edit(model: Model, component: Component, change: Change) -> Edit:
    """An edit whose `change` takes and gives values as a plain hook does."""

    def in_the_runner(value: Value) -> Value:
        return change(as_hooked(model, component, value)) - _value_bias(model, component)

    return Edit(locate(model, component), in_the_runner)
