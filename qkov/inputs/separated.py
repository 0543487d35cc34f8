"""CSV and its kin, as a person, a spreadsheet or a script saves them."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from io import StringIO
from itertools import islice
from pathlib import Path

from qkov.inputs.lines import OPENING_ROWS, Line, header_place
from qkov.inputs.text import MOST_CHARACTERS, decoded, encoding_of, kind_of, note, text_lines
from qkov.runtime.errors import QkovError

SEPARATORS = ",\t;|"


@dataclass(frozen=True)
class Dialect:
    separator: str
    drops_spaces: bool  # all that start a cell
    drops_one_space: bool = False
    has_quoting: bool = True  # if not, a quote is a character like any other


def _less_one_space(lines: Iterable[str], separator: str) -> Iterator[str]:
    """The lines less one space after each unquoted separator. A second belongs to the cell."""
    quotes_so_far = 0
    for line in lines:
        pieces = line.split('"')
        first_outside = quotes_so_far % 2
        for place in range(first_outside, len(pieces), 2):
            pieces[place] = pieces[place].replace(f"{separator} ", separator)
        quotes_so_far += line.count('"')
        yield '"'.join(pieces)


class _BadQuotes(QkovError):
    def __init__(self, path: Path, number: int) -> None:
        super().__init__(
            f"{path}, line {number}: a cell starts with a quote, and does not end with it. Put the "
            'whole cell in quotes, and double those inside it: """Go,"" she said".'
        )
        self.number = number


def _rows(
    path: Path, lines: Iterable[str], dialect: Dialect, strict: bool = False
) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    if dialect.drops_one_space:
        lines = _less_one_space(lines, dialect.separator)
    reader = csv.reader(
        lines,
        delimiter=dialect.separator,
        skipinitialspace=dialect.drops_spaces,
        quoting=csv.QUOTE_MINIMAL if dialect.has_quoting else csv.QUOTE_NONE,
        strict=strict,
    )
    number = 1
    try:
        for cells in reader:
            row = Line(number, cells)
            is_hint_for_excel = number == 1 and row.cell(0).startswith("sep=")
            if row.filled and not is_hint_for_excel:
                yield row
            number = reader.line_num + 1
    except csv.Error:
        raise _BadQuotes(path, number) from None


def _merit(rows: list[Line], headings: Collection[str]) -> tuple[int, float]:
    """How good the separator behind these rows is: headings shown, then rows of one width."""
    headings_shown = max((row.count_headings(headings) for row in rows), default=0)
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    share_alike = max(widths.values(), default=0) / max(1, len(rows))
    return headings_shown, share_alike


def _header_padding(rows: list[Line], headings: Collection[str]) -> set[int]:
    """The numbers of spaces that follow the header's separators."""
    if not rows:
        return set()
    header = rows[header_place(rows, headings)]
    return {len(cell) - len(cell.lstrip(" ")) for cell in header.cells[1:]}


def _dialect(path: Path, start: str, headings: Collection[str], spaced: bool) -> Dialect:
    """The file's dialect, as far as its start shows it."""

    def opening(separator: str) -> list[Line]:
        rows = _rows(path, StringIO(start), Dialect(separator, spaced))
        return list(islice(rows, OPENING_ROWS))

    candidates = "\t" + SEPARATORS if kind_of(path) == ".tsv" else SEPARATORS  # a tie: the first
    separator = max(candidates, key=lambda candidate: _merit(opening(candidate), headings))
    padding = _header_padding(opening(separator), headings)
    if padding == {1}:
        return Dialect(separator, spaced, drops_one_space=True)
    is_aligned = min(padding, default=0) > 0
    return Dialect(separator, spaced or is_aligned)


def _looks_like_several_rows(row: Line, separator: str) -> bool:
    """Whether a row looks merged, as when a stray quote is closed by another further down."""
    lines = separator.join(row.cells).split("\n")
    widths = {line.count(separator) + 1 for line in lines}
    return len(lines) > 1 and len(row.cells) > 1 and widths == {len(row.cells)}


def _check_quotes(path: Path, lines: Iterable[str], dialect: Dialect) -> None:
    """Python's reader would drop stray quotes, or run on into the next rows, without a word."""
    harmless_spaces = re.compile(rf'" +(?=[{dialect.separator}]|$)')
    tidied = (harmless_spaces.sub('"', line) for line in lines)
    merged = None
    for row in _rows(path, tidied, dialect, strict=True):
        if merged is None and _looks_like_several_rows(row, dialect.separator):
            merged = row
    if merged:
        note(
            f"{path}, line {merged.number}: quotes join several lines into one row. If they are "
            'rows of their own, write a quote in a cell as "", and put that cell in quotes.'
        )


def separated_rows(
    path: Path, headings: Collection[str], most_bytes: int, spaced: bool
) -> Iterator[Line]:
    """The rows of a CSV file or its kin. With `spaced`, no cell starts with a space."""
    encoding = encoding_of(path, most_bytes)
    dialect = _dialect(path, next(decoded(path, encoding), ""), headings, spaced)
    try:
        _check_quotes(path, text_lines(path, encoding), dialect)
    except _BadQuotes as error:
        if dialect.separator != "\t":  # which many programs write with no quoting at all
            raise
        note(f"{path}, line {error.number} is not quoted as in CSV, so all quotes stay as typed.")
        dialect = replace(dialect, has_quoting=False)
    return _rows(path, text_lines(path, encoding), dialect)
