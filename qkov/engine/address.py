"""A component at some positions, as users write it: L7H4, L7H4@-1 or resid6@2:4."""

import re
from typing import NamedTuple

from qkov.circuits.components import Component, Head, parse_component
from qkov.runtime.errors import QkovError

INDEX = re.compile(r"\s*[+-]?[0-9]{1,9}\s*")


class Span(NamedTuple):
    """A Python slice that can be a key."""

    start: int | None
    stop: int | None
    step: int | None = None

    def __str__(self) -> str:
        bounds = self if self.step else self[:2]
        return ":".join("" if bound is None else str(bound) for bound in bounds)


class Address(NamedTuple):
    component: Component
    positions: int | Span | None = None  # None is all of them

    def __str__(self) -> str:
        at = "" if self.positions is None else f"@{self.positions}"
        return f"{self.component}{at}"

    def indices(self, length: int, key: str) -> list[int]:
        """Its positions in a text of so many tokens, from 0."""
        every = list(range(length))
        match self.positions:
            case None:
                return every
            case Span() if chosen := every[slice(*self.positions)]:
                return chosen
            case int(position) if -length <= position < length:
                return [every[position]]
        raise QkovError(
            f"{key}: {self} names no position of this text, which has 0 to {length - 1}, or "
            f"{-length} to -1 from its end. They count as in `tokens`."
        )


def _positions(text: str) -> int | Span | None:
    if INDEX.fullmatch(text):
        return int(text)
    bounds = text.split(":")
    if len(bounds) in (2, 3) and all(INDEX.fullmatch(one) or not one.strip() for one in bounds):
        span = Span(*(int(one) if one.strip() else None for one in bounds))
        return None if span.step == 0 else span
    return None


def parse_address(given: object, key: str) -> Address:
    """A head may also be given as its two numbers."""
    name = str(Head(*given) if isinstance(given, tuple) and len(given) == 2 else given)
    part, has_positions, where = name.partition("@")
    component = parse_component(part)
    if component is None:
        raise QkovError(
            f"{key}: {part!r:.60} names no part. Write a head as L9H9, an MLP as MLP10, a neuron "
            "as MLP10N2326, all of a layer's as neurons10, the stream as resid8, or embedding."
        )
    positions = _positions(where)
    if has_positions and positions is None:
        raise QkovError(
            f"{key}: {name!r:.60} has no position after its @. Write one as {component}@3 or "
            f"{component}@-1, or several as {component}@2:4."
        )
    return Address(component, positions)
