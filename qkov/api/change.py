"""Changes to the model as people write them: {"L9H9": 0, "MLP10": "mean", "resid6@2:4": Add(v)}."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np

from qkov.circuits.arrays import Array, as_numpy
from qkov.circuits.components import Head
from qkov.engine.address import Address, parse_address
from qkov.runtime.errors import QkovError

MOST_SCALE = 1000  # far beyond any use, and short of overflowing


def finite_numbers(given: object, what: str) -> Array:
    """A copy as float32, of a number, a list, an array or a tensor on any device."""
    if isinstance(given, list | tuple):
        given = [finite_numbers(one, what) if hasattr(one, "float") else one for one in given]
    try:
        numbers = np.array(
            as_numpy(given.float() if hasattr(given, "float") else given), np.float32
        )
    except (TypeError, ValueError):
        raise QkovError(f"{what} must be a number or an array, and not {given!r:.60}.") from None
    if not np.isfinite(numbers).all():
        raise QkovError(f"{what} must be finite numbers, and not {given!r:.60}.")
    return numbers


class _WithValue:
    """Its value is a number, one position's value, or an array with one for each position."""

    def __init__(self, value: object) -> None:
        self.value = finite_numbers(value, f"{type(self).__name__}'s value")

    def __repr__(self) -> str:
        shown = f"array of shape {list(self.value.shape)}" if self.value.ndim else f"{self.value:g}"
        return f"{type(self).__name__}({shown})"


class Set(_WithValue):
    """A change that puts this value in a part's place."""


class Add(_WithValue):
    """A change that adds this value to a part's own."""


How = float | Literal["mean", "described"] | Set | Add | Callable[[Any], Any]
Change = Mapping[Any, How] | None


def _how(address: Address, how: object) -> How:
    is_head = isinstance(address.component, Head)
    if isinstance(how, Set | Add) or callable(how):
        return how
    if isinstance(how, str) and how == "mean":
        return "mean"
    if isinstance(how, str) and how == "described" and is_head:
        return "described"
    if isinstance(how, Real) and math.fabs(how) <= MOST_SCALE:
        return float(how)
    words = '"described" or "mean"' if is_head else 'or "mean"'
    raise QkovError(
        f"change: {address} has {how!r:.60}, but takes a number from {-MOST_SCALE} to "
        f"{MOST_SCALE}, Set(value), Add(value), a function, {words}."
    )


def by_address(pairs: Iterable[tuple[object, object]]) -> dict[Address, How]:
    """From pairs of a part and its change. A part may come once, however it is written."""
    given: dict[Address, object] = {}
    for name, how in pairs:
        address = name if isinstance(name, Address) else parse_address(name, "change")
        if address in given:
            raise QkovError(
                f"change: {address} is changed twice, by {given[address]!r:.60} and by "
                f"{how!r:.60}. Keep one."
            )
        given[address] = how
    return {address: _how(address, how) for address, how in given.items()}


def checked_change(change: object) -> dict[Address, How]:
    if not isinstance(change, Mapping | None):
        raise QkovError(f'change is {change!r:.60}, but must be a mapping such as {{"L9H9": 0}}.')
    return by_address((change or {}).items())


def change_from_text(how: str) -> object:
    """As a command line or the live page has it: 0.5, mean, Set(5) or Add(-2)."""
    call = re.fullmatch(r"\s*(set|add)\s*\((.*)\)\s*", how, re.IGNORECASE)
    try:
        number = float(call[2] if call else how)
    except ValueError:
        return how.strip()
    return {"set": Set, "add": Add}[call[1].lower()](number) if call else number


def shown_change(changes: Mapping[Address, How]) -> dict[str, float | str]:
    """For a page, or for JSON."""

    def shown(how: How) -> float | str:
        if isinstance(how, Set | Add):
            return repr(how)
        return how if isinstance(how, float | str) else getattr(how, "__name__", type(how).__name__)

    return {str(address): shown(how) for address, how in changes.items()}
