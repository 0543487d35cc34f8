"""Naming a place in a row by what it is, so that rows of different shapes can be averaged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from qkov.inputs.tasks import Row
from qkov.models.run.shapes import Positions

LAST = "the last token"
MOST_CHANGED = 8  # changed tokens that are named
NEAR_ENOUGH = 0.7  # of a position's best name's value. The first name to reach it says most


class Place(NamedTuple):
    name: str
    position: int  # in the first row
    mean: float  # over the rows


def _landmarks(row: Row) -> Iterator[tuple[str, int]]:
    """The changed tokens, and the first copies of them and of the answers."""
    pairs = enumerate(zip(row.text, row.contrast, strict=True))
    changed = [position for position, (token, other) in pairs if token != other]
    for number, position in enumerate(changed[:MOST_CHANGED], start=1):
        name = "the changed token" if len(changed) == 1 else f"changed token {number}"
        yield name, position
        first_copy = row.text.index(row.text[position])
        if first_copy < position:
            yield f"the earlier copy of {name}", first_copy
    for name, tokens in (("the answer", row.answer), ("its rival", row.versus)):
        # Any member of a large set may turn up, in another place in each row.
        if len(tokens) == 1 and tokens[0] in row.text:
            yield f"the earlier copy of {name}", row.text.index(tokens[0])


def marked_positions(row: Row) -> list[int]:
    """The positions that the task itself singles out."""
    return [len(row.text) - 1, *(position for _, position in (*_landmarks(row), *row.slots))]


def at_place(rows: Sequence[Row], positions: Positions, name: str) -> Bool[Tensor, "row pos"]:
    """Which of each row's `positions` is the named place. A row may have none."""
    return positions == torch.tensor([named_places(row).get(name, -1) for row in rows])[:, None]


def named_places(row: Row) -> dict[str, int]:
    """Every position has a name or more. The most telling come first."""
    last = len(row.text) - 1
    landmarks = dict(_landmarks(row))
    places = {LAST: last} | landmarks
    places |= {f"the token after {name}": at + 1 for name, at in landmarks.items() if at < last}
    places |= {f"the slot {{{name}}}": position for name, position in row.slots}
    places |= {f"the token {back} before the last": last - back for back in range(1, last + 1)}
    places |= {f"the token at position {position}": position for position in range(last)}
    return places


class ByPlace:
    """The mean over rows of a value that each position has. A row without the place counts 0."""

    def __init__(self, example: Row) -> None:
        self.example = named_places(example)
        self.tail = range(len(example.text))[-example.tail_length :]
        self.totals: dict[str, float] = defaultdict(float)
        self.n_rows = 0

    def add(self, places: dict[str, int], values: Sequence[float]) -> None:
        self.n_rows += 1
        for name in self.example.keys() & places.keys():
            self.totals[name] += values[places[name]]

    def add_tails(self, rows: Sequence[Row], values: Sequence[list[float]]) -> None:
        """Values for each row's positions from its first changed token on. Earlier ones have 0."""
        for row, in_tail in zip(rows, values, strict=True):
            self.add(named_places(row), [0.0] * (len(row.text) - len(in_tail)) + in_tail)

    def strongest_in_tail(self) -> Place:
        return self.ranked(self.tail)[0]

    def _place(self, position: int) -> Place:
        sizes = {
            name: abs(self.totals[name]) for name, at in self.example.items() if at == position
        }
        least = NEAR_ENOUGH * max(sizes.values())
        name = next(name for name, size in sizes.items() if size >= least)
        return Place(name, position, self.totals[name] / self.n_rows)

    def ranked(self, positions: Iterable[int]) -> list[Place]:
        """A place for each of these positions of the first row, from the largest in size down."""
        return sorted(map(self._place, positions), key=lambda place: -abs(place.mean))
