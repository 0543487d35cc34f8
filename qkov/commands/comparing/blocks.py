"""The pieces of a comparison, which the terminal and markdown each show in their own way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class Quote(Protocol):
    """Makes a token or a user's text safe to show."""

    def __call__(self, text: str, spaces: bool = True) -> str: ...


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Caution:
    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # a title that ends in ":" is aligned right
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    draw: Callable[..., None]
    data: tuple[Any, ...]


Block = str | Heading | Caution | Table | Picture


def first_rows(header: Sequence[str], rows: Sequence[Sequence[Any]], most: int) -> Iterator[Block]:
    """A table that says when it is cut short. A `most` of 0 is no limit."""
    if rows:
        yield Table(header, rows[: most or None])
    if 0 < most < len(rows):
        yield f"And {len(rows) - most:,} more, which `--top 0` shows."
