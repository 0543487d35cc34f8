"""The one reader for users' tables, and the names of the files in a folder of them.

`read_rows` goes by a file's ending. CSV and its kin have their dialect judged from their start, and
their quotes checked. Records get a header of their keys.
"""

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from io import StringIO
from itertools import chain, islice
from pathlib import Path

from qkov.inputs.lines import OPENING_ROWS, Line, as_cell, as_heading, header_place, place
from qkov.inputs.text import (
    MOST_BYTES,
    MOST_CHARACTERS,
    decoded,
    encoding_of,
    joined,
    kind_of,
    note,
    text_files,
    text_lines,
)
from qkov.runtime.errors import QkovError

SEPARATORS = ",\t;|"
RECORD_KINDS = (".jsonl", ".ndjson", ".json", ".parquet")
PARQUET_BATCH_ROWS = 64  # few, since a row may be a whole document
TABLE_KINDS = (".csv", ".tsv", *RECORD_KINDS)
MOST_COLUMNS = 1000
MOST_NAMED_FILES = 200
MOST_REMARKS = 2000  # and titles, in a small table
NOTES = ("readme", "license", "data_source")  # files about the others, as any in markdown is
REMARK_MARKS = ("# ", "```")

# A list as Python prints it, or as numpy does, with no commas.
ITEM = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|\d++"""
PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{ITEM})\s*+,?\s*+)*+\]")

Records = Iterator[tuple[int, object]]  # each with its number


# CSV and its kin, as a person, a spreadsheet or a script saves them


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
        for index in range(first_outside, len(pieces), 2):
            pieces[index] = pieces[index].replace(f"{separator} ", separator)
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


def _separated_rows(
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


# Tables whose rows are records: JSON, JSON Lines and Parquet


def _parsed(path: Path, text: str, first_line: int) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        lines_before = text[: error.pos].removesuffix("\n").count("\n")
        problem = f"{error.msg}, at {text[error.pos : error.pos + 20]!r}"
    except (ValueError, RecursionError):
        lines_before = 0
        problem = "too deep, or too long a number"
    raise QkovError(
        f"{path}, line {first_line + lines_before} is not JSON ({problem}). JSON has no comments, "
        "code fences or trailing commas, and its text is in double quotes."
    )


def _is_json_lines(path: Path, encoding: str) -> bool:
    """Whether the first line is a whole value, with more after it."""
    opening = list(islice(filter(str.strip, text_lines(path, encoding)), 2))
    if not opening or not opening[0].lstrip().startswith(("{", "[")):
        return True  # nor can it be one document, so it is not worth reading whole
    try:
        json.loads(opening[0])
    except (ValueError, RecursionError):
        return False
    return len(opening) > 1


def _is_table(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _rows_within(path: Path, document: object, headings: Collection[str]) -> list[object]:
    """The document's own items, or those of the one table that it wraps. Else it is one row."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or kind_of(path) != ".json":
        return [document]
    if any(as_heading(key) in headings for key in document):
        return [document]
    tables = [key for key, value in document.items() if _is_table(value)]
    if len(tables) > 1:
        raise QkovError(
            f"{path} has several lists of rows: {tables!s:.200}. Save each in a file of its own."
        )
    return list(document[tables[0]]) if tables else [document]


def _json_records(path: Path, headings: Collection[str], most_bytes: int) -> Records:
    encoding = encoding_of(path, most_bytes)
    if _is_json_lines(path, encoding):
        for number, line in enumerate(text_lines(path, encoding), start=1):
            if line.strip():
                yield number, _parsed(path, line, number)
    else:
        document = _parsed(path, joined(path, decoded(path, encoding)), first_line=1)
        yield from enumerate(_rows_within(path, document, headings), start=1)


def _parquet_records(path: Path) -> Records:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        batches = pq.ParquetFile(path).iter_batches(PARQUET_BATCH_ROWS)
        records = chain.from_iterable(batch.to_pylist() for batch in batches)
        yield from enumerate(records, start=1)
    except (pa.ArrowException, OSError):
        raise QkovError(f"{path} is not a whole Parquet file. Save it again.") from None


def _record_rows(path: Path, headings: Collection[str], most_bytes: int) -> Iterator[Line]:
    """Objects get a header, of the keys in the opening ones. Lists are rows as they are."""
    if kind_of(path) == ".parquet":
        records = _parquet_records(path)
    else:
        records = _json_records(path, headings, most_bytes)
    opening = list(islice(records, OPENING_ROWS))
    objects = [record for _, record in opening if isinstance(record, dict)]
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    if objects:
        yield Line(1, [as_cell(key) for key in keys], is_keys=True)
    for number, record in chain(opening, records):
        if objects and isinstance(record, dict):
            yield Line(number, [as_cell(record.get(key)) for key in keys])
        elif not objects and isinstance(record, list):
            yield Line(number, [as_cell(value) for value in record])
        else:
            raise QkovError(
                f"{place(path, number)} is not a JSON object. Write every row as {{...}}, or "
                "every row as [...]."
            )


# Tables of any kind


def _stem(file: Path) -> str:
    unpacked = file.with_suffix("") if file.suffix.lower() == ".gz" else file
    return unpacked.stem


def _is_note(file: Path) -> bool:
    return kind_of(file) == ".md" or file.name.lower().removesuffix(".txt") in NOTES


def named_files(path: Path, key: str) -> dict[str, Path]:
    """A file, or a folder's files less its notes, by name without the ending.

    Where subfolders hold files of one name, the subfolder is part of it.
    """
    found = [file for file in text_files(path, key, may_be_empty=True) if not _is_note(file)]
    if len(found) > MOST_NAMED_FILES:
        raise QkovError(f"{key} has {len(found):,} files, but the limit is {MOST_NAMED_FILES}.")
    uses = Counter(map(_stem, found))
    files: dict[str, Path] = {}
    for file in found:
        name = _stem(file)
        if uses[name] > 1:
            name = file.relative_to(path).with_name(name).as_posix()
        if name in files:
            raise QkovError(f"{key}: {files[name]} and {file} have the same name. Rename one.")
        files[name] = file
    return dict(sorted(files.items()))


def read_rows(
    path: Path, headings: Collection[str], most_bytes: int, spaced: bool = False
) -> Iterator[Line]:
    """The rows, less blank lines, as they are read. With `spaced`, no cell starts with a space."""
    if kind_of(path) in RECORD_KINDS:
        rows = _record_rows(path, headings, most_bytes)
    else:
        rows = _separated_rows(path, headings, most_bytes, spaced)
    for row in rows:
        if len(row.cells) > MOST_COLUMNS:
            raise QkovError(f"{place(path, row.number)} is over the limit of {MOST_COLUMNS} cells.")
        yield row


def read_sheet(
    path: Path, headings: Collection[str], most: int, spaced: bool = False
) -> list[Line]:
    """The rows of a small table. One with far more than `most` is refused early."""
    rows = []
    characters = 0
    for row in read_rows(path, headings, MOST_BYTES, spaced):
        rows.append(row)
        characters += sum(map(len, row.cells))
        if len(rows) > most + MOST_REMARKS or characters > MOST_CHARACTERS:
            raise QkovError(
                f"{path} is over the limit of {most:,} rows and {MOST_CHARACTERS:,} characters. "
                "Give a sample of it."
            )
    return rows


def may_be_remark(path: Path, row: Line) -> bool:
    """Whether a row starts as a comment or a code fence does. Records have neither."""
    return kind_of(path) not in RECORD_KINDS and row.cell(0).startswith(REMARK_MARKS)


def list_in(cell: str) -> list[object] | None:
    """The list that a cell spells, in JSON or as Python prints one."""
    cell = cell.strip()
    if not cell.startswith("["):
        return None
    with suppress(ValueError, RecursionError):
        return list(json.loads(cell))
    if PRINTED_LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in re.findall(ITEM, cell)]
    return None
