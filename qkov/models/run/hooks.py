"""The sites in a layer where a caller may read a value or replace it, and a record of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypedDict, cast, get_args

from torch import Tensor

from qkov.models.run.shapes import Neurons, Pattern, PerHead, Stream

Site = Literal["stream", "query", "key", "value", "pattern", "output", "neurons", "mlp"]
HOOK_SITES: tuple[Site, ...] = get_args(Site)

# Given the layer and the value there. What it returns takes the value's place, unless it is None.
Hook = Callable[[int, Tensor], Tensor | None]


class Hooks(TypedDict, total=False):
    """In the order of a layer. `Activations` says what each site holds."""

    stream: Hook
    query: Hook
    key: Hook
    value: Hook
    pattern: Hook
    output: Hook
    neurons: Hook
    mlp: Hook


@dataclass
class Activations:
    """A value for each layer, at the sites that were asked for. The other lists stay empty."""

    stream: list[Stream] = field(default_factory=list)  # as it enters the layer
    query: list[PerHead] = field(default_factory=list)  # turned by position, if rotary
    key: list[PerHead] = field(default_factory=list)  # a group's is repeated for each of its heads
    value: list[PerHead] = field(default_factory=list)
    pattern: list[Pattern] = field(default_factory=list)
    output: list[PerHead] = field(default_factory=list)  # each head's mix of values, before W_O
    neurons: list[Neurons] = field(default_factory=list)  # the MLP's activations, before W_out
    mlp: list[Stream] = field(default_factory=list)  # what the MLP adds to the stream

    def at(self, site: Site) -> list[Tensor]:
        values: list[Tensor] = getattr(self, site)
        return values

    def recording(self, sites: Iterable[Site], hooks: Hooks) -> Hooks:
        """These hooks, and then others that fill these sites' lists as the model runs."""

        def recorder(site: Site) -> Hook:
            def record(layer: int, value: Tensor) -> Tensor:
                self.at(site).append(apply_hook(hooks, site, layer, value))
                return self.at(site)[-1]

            return record

        return hooks | cast(Hooks, {site: recorder(site) for site in sites})


@dataclass(kw_only=True)
class Trace(Activations):
    """One run of the model."""

    embedding: Stream
    final: Stream  # after the last layer, and before the final norm


def apply_hook(hooks: Hooks, site: Site, layer: int, value: Tensor) -> Tensor:
    if site not in hooks:
        return value
    replacement = hooks[site](layer, value)
    return value if replacement is None else replacement
