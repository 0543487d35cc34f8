"""The sites in a layer where a caller may read a value or replace it, and a record of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, cast, get_args

from torch import Tensor

from qkov.models.run.shapes import Neurons, Pattern, PerHead, Stream

Site = Literal["stream", "query", "key", "value", "pattern", "output", "neurons", "mlp"]
HOOK_SITES: tuple[Site, ...] = get_args(Site)

# Given the layer and the value there. What it returns takes the value's place, unless it is None.
Hook = Callable[[int, Tensor], Tensor | None]


class Hooks(TypedDict, total=False):
    """In the order of a layer. `Recorded` says what each site holds."""

    stream: Hook
    query: Hook
    key: Hook
    value: Hook
    pattern: Hook
    output: Hook
    neurons: Hook
    mlp: Hook


@dataclass
class Recorded:
    """A value for each layer, at the sites that were asked for. The others stay empty."""

    stream: list[Stream] = field(default_factory=list)  # as it enters the layer
    query: list[PerHead] = field(default_factory=list)  # turned by position, if rotary
    key: list[PerHead] = field(default_factory=list)  # a group's is repeated for each of its heads
    value: list[PerHead] = field(default_factory=list)
    pattern: list[Pattern] = field(default_factory=list)
    output: list[PerHead] = field(default_factory=list)  # each head's mix of values, before W_O
    # These two are by layer, since a layer may lack them.
    neurons: dict[int, Neurons] = field(default_factory=dict)  # activations, before W_out
    mlp: dict[int, Stream] = field(default_factory=dict)  # what the MLP adds to the stream

    def at(self, site: Site) -> list[Tensor] | dict[int, Tensor]:
        values: list[Tensor] | dict[int, Tensor] = getattr(self, site)
        return values

    def recorders(self, sites: Iterable[Site], hooks: Hooks) -> Hooks:
        """These hooks, and then others that fill these sites' lists as the model runs."""

        def recorder(site: Site) -> Hook:
            def record(layer: int, value: Tensor) -> Tensor:
                value = apply_hook(hooks, site, layer, value)
                if isinstance(kept := self.at(site), dict):
                    kept[layer] = value
                else:
                    kept.append(value)
                return value

            return record

        return hooks | cast(Hooks, {site: recorder(site) for site in sites})


@dataclass(kw_only=True)
class Recording(Recorded):
    """One run of the model."""

    embedding: Stream
    final: Stream  # after the last layer, and before the final norm

    @property
    def streams(self) -> list[Stream]:
        """The stream that enters each layer, and then the final one."""
        return [*self.stream, self.final]

    def values(self, *sites: Site) -> dict[tuple[Site, int], Tensor]:
        """What was kept at these sites, by site and layer."""
        values: dict[tuple[Site, int], Tensor] = {}
        for site in sites:
            kept = self.streams if site == "stream" else self.at(site)
            by_layer = kept if isinstance(kept, dict) else dict(enumerate(kept))
            values |= {(site, layer): value for layer, value in by_layer.items()}
        return values

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Recording":
        """With a function of each tensor in its place."""

        def of(kept: Any) -> Any:
            if isinstance(kept, dict):
                return {layer: function(value) for layer, value in kept.items()}
            return list(map(function, kept)) if isinstance(kept, list) else function(kept)

        return Recording(**{name: of(kept) for name, kept in vars(self).items()})


def apply_hook(hooks: Hooks, site: Site, layer: int, value: Tensor) -> Tensor:
    if site not in hooks:
        return value
    replacement = hooks[site](layer, value)
    return value if replacement is None else replacement
