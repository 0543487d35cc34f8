"""A task's rows, in batches whose memory does not grow with their number."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Generic, TypeVar

from qkov.circuits.architecture import Architecture
from qkov.inputs.tasks import MOST_ROWS, Row
from qkov.runtime.progress import progress

Batch = TypeVar("Batch")

# The most that one batch holds: from the first differing token on, and in all.
CHANGED_TOKENS = 96
WHOLE_TOKENS = 1024
# The vectors that a batch stores for each layer: of any token, and besides of a changed one.
STORED_FOR_ALL = 2
STORED_FOR_CHANGED = 11
FLOAT_BYTES = 4


def sample(rows: Sequence[Row], most: int) -> list[Row]:
    """The first row, which is the example, and a fixed draw of the others, in their order.

    Files are often sorted by kind, so their first rows would not stand for the rest. A larger
    sample has all of a smaller one.
    """
    others = list(range(1, len(rows)))
    random.Random(0).shuffle(others)
    return [rows[place] for place in (0, *sorted(others[: most - 1]))]


def grouped(rows: Sequence[Row], most_rows: int = MOST_ROWS) -> Iterator[list[Row]]:
    """Rows with the same number of changed positions, few enough that memory stays bounded."""
    in_order = sorted(rows, key=lambda row: row.tail_length)
    for n_changed, group in groupby(in_order, key=lambda row: row.tail_length):
        alike = list(group)
        longest = max(len(row.text) for row in alike)
        size = max(1, min(most_rows, CHANGED_TOKENS // n_changed, WHOLE_TOKENS // longest))
        for start in range(0, len(alike), size):
            yield alike[start : start + size]


def _stored_bytes(arch: Architecture, rows: list[Row]) -> int:
    longest = max(len(row.text) for row in rows)
    vectors = STORED_FOR_ALL * longest + STORED_FOR_CHANGED * rows[0].tail_length
    return len(rows) * vectors * arch.n_layers * arch.d_model * FLOAT_BYTES


class Batches(Generic[Batch]):
    """The first is kept once it is made, and as many more as fit. The rest are made on each use."""

    def __init__(
        self,
        arch: Architecture,
        rows: Sequence[Row],
        make: Callable[[list[Row]], Batch],
        kept_bytes: int,
        most_rows: int = MOST_ROWS,
        name: str = "",
    ) -> None:
        self.name = name  # for progress
        self.groups = list(grouped(rows, most_rows))
        self._make = make
        self._kept: dict[int, Batch] = {}
        running_totals = accumulate(_stored_bytes(arch, group) for group in self.groups)
        self._n_kept = max(1, sum(total <= kept_bytes for total in running_totals))

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, place: int) -> Batch:
        if place >= self._n_kept:
            return self._make(self.groups[place])
        if place not in self._kept:
            self._kept[place] = self._make(self.groups[place])
        return self._kept[place]

    def __iter__(self) -> Iterator[Batch]:
        return (self[place] for place in range(len(self)))

    def with_progress(self, label: str) -> Iterable[Batch]:
        """A few batches that are all kept go by too quickly to be worth a bar."""
        return (
            self if len(self) <= self._n_kept else progress(f"{self.name}: {label}", self, "batch")
        )
