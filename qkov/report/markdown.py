"""The pieces that a markdown document is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass
class Section:
    title: str
    blocks: list[str]
    findings: list[str] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)


def number(value: Any, form: str = ".2f") -> str:
    if pd.isna(value):
        return "n/a"
    text = format(value, form)
    return text if text.strip("+-0.%") else format(0.0, form)  # never "-0.00"


def signed(value: Any) -> str:
    return number(value, "+.2f")


def probability(value: Any) -> str:
    return number(value, ".1e" if pd.notna(value) and 0 < value < 1e-4 else ".4f")


def large(count: float) -> str:
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if count >= size:
            return f"{count / size:#.3g}".rstrip(".") + f" {word}"
    return f"{count:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[str], most: int = 6) -> str:
    """As in "a, b and c". A long list ends with how many more there are."""
    names = list(items)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "none"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A header that ends in ":" is aligned right. No rows give no table."""
    body = [[str(cell) for cell in row] for row in rows]
    rule = ["--:" if title.endswith(":") else "---" for title in header]
    lines = [[title.rstrip(":") for title in header], rule, *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if body else ""


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
