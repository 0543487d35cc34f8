"""A corpus's text, from plain files or from one column of a table."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from qkov.inputs.sheets import (
    OPENING,
    RECORDS,
    TABLES,
    Line,
    header_place,
    kind_of,
    read_rows,
    under,
)
from qkov.inputs.text import decoded, in_blocks
from qkov.runtime.errors import QkovError

MOST_CORPUS_CHARACTERS = 2 * 10**9
HEADINGS = ("text", "content", "body", "sentence", "document")
KEY = "params.yaml: corpus.column"


def _is_prose(cell: str) -> bool:
    return len(cell.split()) >= 3 or (len(cell) >= 10 and not cell.isascii())


def _text_column(path: Path, header: Line, sample: list[Line], column: str | None) -> int:
    """The one that is named, or is called `text`, or is alone in holding prose."""
    wanted = (column or "text").strip().lower()
    if header.headings.count(wanted) == 1:
        return header.headings.index(wanted)
    numbers = range(len(header.cells))
    prose = [n for n in numbers if any(_is_prose("".join(x.cells[n : n + 1])) for x in sample)]
    prose = prose or [n for n in numbers if header.headings[n] in HEADINGS]
    if column is None and len(prose) == 1:
        return prose[0]
    names = ", ".join(f"{header.cells[n]!r:.40}" for n in (prose or numbers)[:10])
    problem = "several text columns" if prose else "no text column"
    if column:
        problem = f"no one column {column!r}"
    raise QkovError(f"{path} has {problem}. Set {KEY} to the heading of one, such as {names}.")


def _first_of_table(rows: list[Line]) -> int:
    """A title fills only its first cell, where the rows below it fill later ones."""
    return next((n for n, row in enumerate(rows) if any(map(str.strip, row.cells[1:]))), 0)


def _cells(path: Path, column: str | None) -> Iterator[str]:
    names = [column.strip().lower()] if column else HEADINGS
    rows = read_rows(path, names)
    if not (opening := list(islice(rows, OPENING))):
        return
    start = 0 if kind_of(path) in RECORDS else header_place(opening, names)
    is_named = kind_of(path) in RECORDS or bool({*opening[start].headings} & {*names})
    if not is_named:
        start = _first_of_table(opening)
    header, *sample = opening[start:]
    if not is_named and any(map(_is_prose, header.cells)):  # there is no header
        sample = opening[start:]
    chosen = _text_column(path, header, sample, column)
    for row in chain(sample, rows):
        if (text := under(path, header, row, [chosen]).cells[0]).strip():
            yield text if text.endswith("\n") else text + "\n"


def read_blocks(path: Path, column: str | None = None) -> Iterator[str]:
    """A file's text in blocks of bounded size. A table's rows each end a line."""
    return in_blocks(_cells(path, column) if kind_of(path) in TABLES else decoded(path))


def corpus_size(files: Iterable[Path], column: str | None, key: str) -> int:
    """In characters. It reads everything, so that a fault shows before any slow work does."""
    size = 0
    for block in chain.from_iterable(read_blocks(file, column) for file in files):
        if (size := size + len(block)) > MOST_CORPUS_CHARACTERS:
            raise QkovError(
                f"{key} unpacks to more than the limit of {MOST_CORPUS_CHARACTERS / 1e9:.0f} GB. "
                "Give a sample of it."
            )
    return size
