"""A row of a user's table, whatever the format that it came from."""

import json
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from qkov.inputs.text import kind_of, note
from qkov.runtime.errors import QkovError

OPENING_ROWS = 40  # the separator and the header are judged from these
MOST_NAMED_ROWS = 10  # in one note. The others are given by their numbers
NUMBERED_BY_RECORD = (".json", ".parquet")


class Nested(str):
    """A cell that holds a list or a mapping, written as JSON."""


class Line(NamedTuple):
    """A row of a table, and where it starts in its file."""

    number: int
    cells: list[str]
    is_keys: bool = False  # of a file's records, and so certainly its header

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def headings(self) -> list[str]:
        """The cells as they are compared with the names of columns."""
        return [as_heading(cell) for cell in self.cells]

    def cell(self, column: int) -> str:
        """A column's cell, which is empty where the row ends early."""
        return self.cells[column] if column < len(self.cells) else ""

    def count_headings(self, names: Collection[str]) -> int:
        return len(set(self.headings).intersection(names))

    def fits(self, header: "Line") -> bool:
        return not any(cell.strip() for cell in self.cells[len(header.cells) :])


def as_heading(name: str) -> str:
    return name.strip().lower()


def as_cell(value: object) -> str:
    """A value of a record, as a table would have it."""
    if hasattr(value, "tolist"):  # numpy's or torch's
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | tuple | dict):
        return Nested(json.dumps(value, default=str))
    text = str(value).replace("\r\n", "\n")
    return text.encode(errors="replace").decode()  # JSON allows half an emoji


def place(path: Path, number: int) -> str:
    """Where a row is, for a message."""
    unit = "record" if kind_of(path) in NUMBERED_BY_RECORD else "line"
    return f"{path}, {unit} {number}"


def header_place(rows: Sequence[Line], headings: Collection[str]) -> int:
    """The index of the first row with most of these headings. Titles may come before it."""
    if rows and rows[0].is_keys:
        return 0
    places = range(min(len(rows), OPENING_ROWS))
    return max(places, key=lambda index: rows[index].count_headings(headings), default=0)


def check_width(path: Path, header: Line, row: Line) -> None:
    if not row.fits(header):
        raise QkovError(
            f"{place(path, row.number)} has {len(row.cells)} cells, but the first row has "
            f"{len(header.cells)}: {row.cells!s:.300}. Put quotes round text that holds the "
            "separator."
        )


def note_passed_over(path: Path, rows: Sequence[Line], reason: str) -> None:
    """Name the rows that are left out: no row of a user's is dropped without a word."""
    for row in rows[:MOST_NAMED_ROWS]:
        note(f"{place(path, row.number)} is passed over as {reason}: {row.filled!s:.100}")
    if others := [str(row.number) for row in rows[MOST_NAMED_ROWS:]]:
        note(f"{path}: so are {', '.join(others)}.")
