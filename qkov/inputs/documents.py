"""A corpus's text, from plain files or from one column of a table."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from qkov.inputs.lines import (
    MOST_NAMED_ROWS,
    OPENING_ROWS,
    Line,
    Nested,
    as_heading,
    check_width,
    header_place,
    note_passed_over,
    place,
)
from qkov.inputs.sheets import TABLE_KINDS, read_rows
from qkov.inputs.text import (
    NO_BREAK_SPACE,
    decoded,
    encoding_of,
    in_blocks,
    kind_of,
    note,
    note_no_break_spaces,
)
from qkov.runtime.errors import QkovError

MOST_CORPUS_CHARACTERS = 2 * 10**9
TEXT_HEADINGS = ("text", "content", "body", "sentence", "document")
LEAST_PROSE_WORDS = 3
LEAST_PROSE_CHARACTERS = 10  # in a script that may put no spaces between words
MOST_HEADINGS_SHOWN = 10
BLOCKS_TOGETHER = 16  # which a tokenizer spreads over its threads
PRINTED_IDS_OR_CHAT = re.compile(r"""\[[\d,\s]+\]|\[\{['"].*\}\]""", re.DOTALL)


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
    """The column that is named, or is called `text`, or is alone in holding prose."""
    wanted = as_heading(heading or "text")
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


def _count_titles(rows: list[Line]) -> int:
    """A title fills only its first cell, where the rows below it fill later ones."""
    for index, row in enumerate(rows):
        if any(cell.strip() for cell in row.cells[1:]):
            return index
    return 0


def _header_and_body(
    path: Path, opening: list[Line], headings: Collection[str]
) -> tuple[Line, list[Line]]:
    """In a table that has no header, the first row gives the width and is part of the body too."""
    n_titles = header_place(opening, headings)
    has_known_header = opening[0].is_keys or opening[n_titles].count_headings(headings) > 0
    if not has_known_header:
        n_titles = _count_titles(opening)
    note_passed_over(path, opening[:n_titles], "a title")
    first, *others = opening[n_titles:]
    if has_known_header:
        return first, others
    if any(map(_is_prose, first.cells)):
        return first, [first, *others]
    note_passed_over(path, [first], "the header")
    return first, others


def _not_text(path: Path, heading: str, row: Line, cell: str) -> QkovError:
    return QkovError(
        f"{place(path, row.number)}: the column {heading!r:.40} has {cell:.60}, which is no text, "
        "but data such as chat messages or token ids. Write it out as text, or choose another "
        "column."
    )


def _table_texts(path: Path, heading: str | None) -> Iterator[str]:
    headings = [as_heading(heading)] if heading else TEXT_HEADINGS
    rows = read_rows(path, headings, most_bytes=MOST_CORPUS_CHARACTERS)
    opening = list(islice(rows, OPENING_ROWS))
    header, sample = _header_and_body(path, opening or [Line(1, [], is_keys=True)], headings)
    if not sample and len(opening) < OPENING_ROWS:
        note(f"{path} has no rows, so it adds no text.")
        return
    column = _text_column(path, header, sample, heading)
    filled = [row.cell(column) for row in sample if row.cell(column)]
    is_printed_data = bool(filled) and all(map(PRINTED_IDS_OR_CHAT.fullmatch, filled))

    n_empty = 0
    first_empty = []
    for row in chain(sample, rows):
        check_width(path, header, row)
        text = row.cell(column)
        if is_printed_data or isinstance(text, Nested):
            raise _not_text(path, header.cells[column], row, text)
        if text.strip():
            yield text if text.endswith("\n") else text + "\n"
        else:
            n_empty += 1
            if n_empty <= MOST_NAMED_ROWS:
                first_empty.append(row)
    note_passed_over(path, first_empty, "having no text")
    if n_empty > MOST_NAMED_ROWS:
        note(f"{path}: {n_empty:,} rows in all have no text.")


def _has_unspaced_line(block: str) -> bool:
    """Whether a line has only no-break spaces. A few among ordinary ones are typography."""
    if NO_BREAK_SPACE not in block:
        return False
    return any(NO_BREAK_SPACE in line.strip() and " " not in line for line in block.split("\n"))


def read_blocks(path: Path, column: str | None = None) -> Iterator[str]:
    """A file's text in blocks of bounded size. A table's rows each end a line."""
    if kind_of(path) in TABLE_KINDS:
        parts = _table_texts(path, column)
    else:
        parts = decoded(path, encoding_of(path, MOST_CORPUS_CHARACTERS))
    for block in in_blocks(parts):
        if _has_unspaced_line(block):
            note_no_break_spaces(path)
        yield block


def check_corpus_size(size: int, key: str) -> None:
    if size > MOST_CORPUS_CHARACTERS:
        raise QkovError(
            f"{key} holds too much text: the limit is {MOST_CORPUS_CHARACTERS / 1e9:.0f} GB, once "
            "unpacked. Give a sample of it."
        )


def read_batches(files: Iterable[Path], column: str | None, key: str) -> Iterator[list[str]]:
    """A whole corpus, a few blocks of one file at a time."""
    size = 0
    for file in files:
        blocks = read_blocks(file, column)
        while batch := list(islice(blocks, BLOCKS_TOGETHER)):
            size += sum(map(len, batch))
            check_corpus_size(size, key)
            yield batch


def corpus_size(files: Iterable[Path], column: str | None, key: str) -> int:
    """A corpus's characters. All are read, so that a fault shows before any slow work does."""
    return sum(map(len, chain.from_iterable(read_batches(files, column, key))))
