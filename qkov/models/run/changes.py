"""Hooks that change what some components put out, at every position."""

from collections.abc import Callable, Mapping
from types import EllipsisType

from torch import Tensor

from qkov.circuits.components import Component, End, Head, Mlp, Neuron
from qkov.models.run.hooks import Hook, Hooks, Site
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError

# From a component's output to what takes its place. That is [..., pos, d_head] for a head,
# [..., pos] for a neuron, and [..., pos, d_model] for an MLP or the embedding.
Change = Callable[[Tensor], Tensor]
Index = tuple[EllipsisType | slice | int, ...]
ALL = slice(None)


def _locate(model: Model, component: Component) -> tuple[Site, int, Index]:
    """The site and layer that hold a component's output, and its part of the value there."""
    layers = dict(enumerate(model.arch.layers))
    match component:
        case End.EMBEDDING if layers:
            return "stream", 0, (...,)
        case Head(layer, head) if layer in layers and head < model.arch.n_heads:
            return "output", layer, (..., head, ALL, ALL)
        case Mlp(layer) if layer in layers and layers[layer].mlp != "none":
            return "mlp", layer, (...,)
        case Neuron(layer, neuron) if layer in layers and neuron < model.mlps.n_neurons(layer):
            return "neurons", layer, (..., neuron)
    raise QkovError(f"This model has no {component} that a later part reads. Name another.")


def changing(model: Model, changes: Mapping[Component, Change]) -> Hooks:
    by_site: dict[Site, dict[int, list[tuple[Index, Change]]]] = {}
    for component, change in changes.items():
        site, layer, index = _locate(model, component)
        by_site.setdefault(site, {}).setdefault(layer, []).append((index, change))

    def hook_for(by_layer: dict[int, list[tuple[Index, Change]]]) -> Hook:
        def hook(layer: int, value: Tensor) -> Tensor | None:
            if layer not in by_layer:
                return None
            changed = value.clone()
            for index, change in by_layer[layer]:
                changed[index] = change(value[index])
            return changed

        return hook

    hooks: Hooks = {}
    for site, by_layer in by_site.items():
        hooks[site] = hook_for(by_layer)
    return hooks
