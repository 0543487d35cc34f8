"""The parts of a model, by the names that users write: L9H9, MLP10, MLP10N2326, resid8."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from qkov.runtime.errors import QkovError

NUMBER = "([0-9]{1,6})"


class Head(NamedTuple):
    """A tuple, so that it indexes any array of [layer, head]."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.head}"


@dataclass(frozen=True)
class Mlp:
    layer: int

    def __str__(self) -> str:
        return f"MLP{self.layer}"


@dataclass(frozen=True)
class Neuron:
    layer: int
    neuron: int

    def __str__(self) -> str:
        return f"MLP{self.layer}N{self.neuron}"


@dataclass(frozen=True)
class AllNeurons:
    """An MLP's neurons together."""

    layer: int

    def __str__(self) -> str:
        return f"neurons{self.layer}"


@dataclass(frozen=True)
class Resid:
    """The residual stream as it enters a layer. After the last layer comes one more."""

    layer: int

    def __str__(self) -> str:
        return f"resid{self.layer}"


class End(StrEnum):
    """Where the residual stream starts, and where it is read out."""

    EMBEDDING = "embedding"
    LOGITS = "logits"


Node = Head | Mlp  # what reads the stream, and writes to it
Component = End | Node | Neuron | AllNeurons | Resid
OF_A_LAYER: dict[str, Callable[[int], Component]] = {
    "mlp": Mlp,
    "neurons": AllNeurons,
    "resid": Resid,
}


def parse_component(text: str) -> Component | None:
    """A name in either case. A head may also be written 9.9."""
    name = text.strip().lower()
    if name in list(End):
        return End(name)
    if match := re.fullmatch(f"l?{NUMBER}[h.]{NUMBER}", name):
        return Head(int(match[1]), int(match[2]))
    if match := re.fullmatch(f"(mlp|neurons|resid){NUMBER}", name):
        return OF_A_LAYER[match[1]](int(match[2]))
    if match := re.fullmatch(f"mlp{NUMBER}n{NUMBER}", name):
        return Neuron(int(match[1]), int(match[2]))
    return None


def parse_head(text: str) -> Head | None:
    component = parse_component(text)
    return component if isinstance(component, Head) else None


def choose_heads(names: str | Iterable[str], n_layers: int, n_heads: int, key: str) -> list[Head]:
    """The named heads, or `all`, each once and in the model's order."""
    every_head = [Head(layer, head) for layer in range(n_layers) for head in range(n_heads)]
    if names == "all":
        return every_head
    if isinstance(names, str):
        names = [names]
    wanted = {name: parse_head(name) for name in names}
    unknown = [name for name, head in wanted.items() if head not in every_head]
    if unknown:
        known = f"heads {every_head[0]} to {every_head[-1]}" if every_head else "no heads"
        raise QkovError(f"{key}: there is no head {', '.join(unknown)}. This model has {known}.")
    return [head for head in every_head if head in wanted.values()]
