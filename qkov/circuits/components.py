"""How heads are named."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from qkov.runtime.errors import QkovError


class Head(NamedTuple):
    layer: int
    head: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.head}"


def parse_head(text: str) -> Head | None:
    """Read L9H9, l9h9 or 9.9."""
    found = re.fullmatch(r"L?([0-9]{1,6})[H.]([0-9]{1,6})", text.strip(), re.IGNORECASE)
    return Head(int(found[1]), int(found[2])) if found else None


def choose_heads(names: str | Iterable[str], n_layers: int, n_heads: int, key: str) -> list[Head]:
    """The named heads, or `all`, each once and in the model's order."""
    every = [Head(layer, head) for layer in range(n_layers) for head in range(n_heads)]
    if names == "all":
        return every
    wanted = {name: parse_head(name) for name in ([names] if isinstance(names, str) else names)}
    if unknown := [name for name, head in wanted.items() if head not in every]:
        known = f"heads {every[0]} to {every[-1]}" if every else "no heads"
        raise QkovError(f"{key}: there is no head {', '.join(unknown)}. This model has {known}.")
    return [head for head in every if head in wanted.values()]
