"""A corpus's text, from plain files or from one column of a table."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from qkov.inputs.sheets import (
    OPENING_ROWS,
    RECORD_KINDS,
    TABLE_KINDS,
    Line,
    header_place,
    kind_of,
    pick_cells,
    read_rows,
)
from qkov.inputs.text import decoded, in_blocks
from qkov.runtime.errors import QkovError

MOST_CORPUS_CHARACTERS = 2 * 10**9
TEXT_HEADINGS = ("text", "content", "body", "sentence", "document")
LEAST_PROSE_WORDS = 3
LEAST_PROSE_CHARACTERS = 10  # in a script that may put no spaces between words
MOST_HEADINGS_SHOWN = 10


class UnclearColumn(QkovError):
    """A table's text is in no one column. A command with no corpus.column has another fix."""

    def __init__(self, problem: str, headings: str) -> None:
        super().__init__(
            f"{problem}. Set params.yaml: corpus.column to the heading of one, such as {headings}."
        )
        self.problem = problem
        self.headings = headings


def _is_prose(cell: str) -> bool:
    if len(cell.split()) >= LEAST_PROSE_WORDS:
        return True
    return len(cell) >= LEAST_PROSE_CHARACTERS and not cell.isascii()


def _text_column(path: Path, header: Line, sample: list[Line], heading: str | None) -> int:
    """The one that is named, or is called `text`, or is alone in holding prose."""
    wanted = (heading or "text").strip().lower()
    if header.headings.count(wanted) == 1:
        return header.headings.index(wanted)

    columns = range(len(header.cells))
    likely = [column for column in columns if any(_is_prose(row.cell(column)) for row in sample)]
    if not likely:
        likely = [column for column in columns if header.headings[column] in TEXT_HEADINGS]
    if heading is None and len(likely) == 1:
        return likely[0]

    if heading:
        problem = f"no one column {heading!r}"
    else:
        problem = "several text columns" if likely else "no text column"
    shown = (likely or columns)[:MOST_HEADINGS_SHOWN]
    headings = ", ".join(f"{header.cells[column]!r:.40}" for column in shown)
    raise UnclearColumn(f"{path} has {problem}", headings)


def _place_below_titles(rows: list[Line]) -> int:
    """A title fills only its first cell, where the rows below it fill later ones."""
    for place, row in enumerate(rows):
        if any(cell.strip() for cell in row.cells[1:]):
            return place
    return 0


def _header_and_body(
    path: Path, opening: list[Line], headings: Collection[str]
) -> tuple[Line, list[Line]]:
    """In a table that has no header, the first row gives the width and is part of the body too."""
    if kind_of(path) in RECORD_KINDS:
        return opening[0], opening[1:]
    place = header_place(opening, headings)
    if not opening[place].count_headings(headings):
        place = _place_below_titles(opening)
        if any(map(_is_prose, opening[place].cells)):
            return opening[place], opening[place:]
    return opening[place], opening[place + 1 :]


def _table_texts(path: Path, heading: str | None) -> Iterator[str]:
    headings = [heading.strip().lower()] if heading else TEXT_HEADINGS
    rows = read_rows(path, headings, most_bytes=MOST_CORPUS_CHARACTERS)
    opening = list(islice(rows, OPENING_ROWS))
    if not opening:
        return
    header, sample = _header_and_body(path, opening, headings)
    column = _text_column(path, header, sample, heading)
    for row in chain(sample, rows):
        (text,) = pick_cells(path, header, row, [column]).cells
        if text.strip():
            yield text if text.endswith("\n") else text + "\n"


def read_blocks(path: Path, column: str | None = None) -> Iterator[str]:
    """A file's text in blocks of bounded size. A table's rows each end a line."""
    if kind_of(path) in TABLE_KINDS:
        return in_blocks(_table_texts(path, column))
    return in_blocks(decoded(path, most_bytes=MOST_CORPUS_CHARACTERS))


def corpus_size(files: Iterable[Path], column: str | None, key: str) -> int:
    """In characters. It reads everything, so that a fault shows before any slow work does."""
    size = 0
    for file in files:
        for block in read_blocks(file, column):
            size += len(block)
            if size > MOST_CORPUS_CHARACTERS:
                raise QkovError(
                    f"{key} unpacks to more than the limit of "
                    f"{MOST_CORPUS_CHARACTERS / 1e9:.0f} GB. Give a sample of it."
                )
    return size
