"""The one reader for users' tables, as a person, a spreadsheet or a script saves them."""

import csv
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from qkov.inputs.text import MOST_CHARACTERS, decoded, read_text, text_files
from qkov.runtime.errors import QkovError

SEPARATORS = ",\t;|"
RECORDS = (".jsonl", ".ndjson", ".json", ".parquet")  # whose first row is always a header
TABLES = (".csv", ".tsv", *RECORDS)
OPENING = 40  # rows, from which the separator and the header are judged
MOST_COLUMNS, MOST_NAMED_FILES = 1000, 200


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def headings(self) -> list[str]:
        return [cell.strip().lower() for cell in self.cells]

    @property
    def is_remark(self) -> bool:
        return self.cells[0].startswith(("# ", "```"))


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def named_files(path: Path, key: str) -> dict[str, Path]:
    """A file, or a folder's files apart from its notes in markdown, by name without the ending."""
    found: dict[str, Path] = {}
    for file in text_files(path, key, may_be_empty=True):
        if kind_of(file) != ".md":
            name = Path(file.stem if file.suffix.lower() == ".gz" else file.name).stem
            if found.setdefault(name, file) != file:
                raise QkovError(f"{key}: {found[name]} and {file} have the same name. Rename one.")
    if len(found) > MOST_NAMED_FILES:
        raise QkovError(f"{key} has {len(found):,} files, but the limit is {MOST_NAMED_FILES}.")
    return dict(sorted(found.items()))


def _text_lines(path: Path) -> Iterator[str]:
    pending = ""
    for part in decoded(path):
        first, *others = part.split("\n")
        pending += first
        if len(pending) > MOST_CHARACTERS:
            raise QkovError(f"{path} has a line over the limit of {MOST_CHARACTERS:,} characters.")
        for following in others:
            yield pending + "\n"
            pending = following
    yield pending


def _json_records(path: Path) -> Iterator[tuple[int, Any]]:
    """One on each line, or a single list of them."""
    if kind_of(path) == ".json" and next(decoded(path), "").lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            yield from enumerate(json.loads(read_text(path)), start=1)
            return
    for number, line in enumerate(_text_lines(path), start=1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (ValueError, RecursionError):
            yield number, None


def _parquet_records(path: Path) -> Iterator[tuple[int, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        batches = pq.ParquetFile(path).iter_batches(64)
        yield from enumerate(chain.from_iterable(x.to_pylist() for x in batches), start=1)
    except (pa.ArrowException, OSError):
        raise QkovError(f"{path} is not a whole Parquet file. Save it again.") from None


def _cell(value: Any) -> str:
    text = "" if value is None else str(value)
    return text.replace("\r\n", "\n").encode(errors="replace").decode()  # JSON allows half an emoji


def _from_records(path: Path, records: Iterator[tuple[int, Any]]) -> Iterator[Line]:
    opening = list(islice(records, OPENING))
    header = list(dict.fromkeys(key for _, x in opening if isinstance(x, dict) for key in x))
    yield Line(1, header)
    for number, record in chain(opening, records):
        if not isinstance(record, dict):
            raise QkovError(
                f"{path}, line {number} is not a JSON object. Write one {{...}} on each line."
            )
        yield Line(number, [_cell(record.get(key)) for key in header])


def _separated(path: Path, text: Iterable[str], separator: str, spaced: bool) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    reader, start = csv.reader(text, delimiter=separator, skipinitialspace=spaced), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not (start == 1 and cells[0].startswith("sep=")):
                yield Line(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise QkovError(f"{path}, line {start} is not CSV ({error}). Check its quotes.") from None


def _less_one_space(lines: Iterable[str], separator: str) -> Iterator[str]:
    """After each separator that is outside quotes. A second space belongs to the cell."""
    quotes = 0
    for line in lines:
        parts = line.split('"')
        outside = slice(quotes % 2, None, 2)
        parts[outside] = [part.replace(f"{separator} ", separator) for part in parts[outside]]
        quotes += len(parts) - 1
        yield '"'.join(parts)


def _from_text(path: Path, headings: Collection[str], spaced: bool) -> Iterator[Line]:
    """The separator is the one that shows most of these headings, then most rows of one width."""
    start = next(decoded(path), "").splitlines(keepends=True)

    def opening(separator: str) -> list[Line]:
        return list(islice(_separated(path, start, separator, spaced), OPENING))

    def merit(separator: str) -> tuple[int, float]:
        rows = opening(separator)
        known = max((len({*row.headings} & {*headings}) for row in rows), default=0)
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return known, max(widths.values(), default=0) / max(1, len(rows))

    separator = max("\t" + SEPARATORS if kind_of(path) == ".tsv" else SEPARATORS, key=merit)
    rows, lines = opening(separator), _text_lines(path)
    later_headings = rows[header_place(rows, headings)].cells[1:] if rows else []
    padding = {len(cell) - len(cell.lstrip(" ")) for cell in later_headings}
    if padding == {1}:
        return _separated(path, _less_one_space(lines, separator), separator, spaced)
    return _separated(path, lines, separator, spaced or min(padding, default=0) > 0)


def read_rows(path: Path, headings: Collection[str], spaced: bool = False) -> Iterator[Line]:
    """Every row that is not blank, as it is read. With `spaced`, no cell starts with a space."""
    if kind_of(path) in RECORDS:
        read = _parquet_records if kind_of(path) == ".parquet" else _json_records
        rows: Iterable[Line] = (row for row in _from_records(path, read(path)) if row.filled)
    else:
        rows = _from_text(path, headings, spaced)
    for row in rows:
        if len(row.cells) > MOST_COLUMNS:
            raise QkovError(f"{path}, line {row.number} is over the limit of {MOST_COLUMNS} cells.")
        yield row


def read_sheet(
    path: Path, headings: Collection[str], most: int, spaced: bool = False
) -> list[Line]:
    """The rows of a small table, less remarks. One with far more than `most` is refused early."""
    rows, size = [], 0
    for row in read_rows(path, headings, spaced):
        size += sum(map(len, row.cells))
        if not row.is_remark:
            rows.append(row)
        if len(rows) > most + OPENING or size > MOST_CHARACTERS:
            raise QkovError(
                f"{path} is over the limit of {most:,} rows and {MOST_CHARACTERS:,} characters. "
                "Give a sample of it."
            )
    return rows


def header_place(rows: Sequence[Line], headings: Collection[str]) -> int:
    """Of the first row with most of these headings. Titles and notes may come before it."""
    places = range(min(len(rows), OPENING))
    return max(places, key=lambda n: len({*headings} & {*rows[n].headings}), default=0)


def under(path: Path, header: Line, row: Line, columns: Iterable[int]) -> Line:
    """A row's cells in these columns, once it is known to fit its header."""
    if any(map(str.strip, row.cells[len(header.cells) :])):
        raise QkovError(
            f"{path}, line {row.number} has {len(row.cells)} cells, but line {header.number} has "
            f"{len(header.cells)}: {row.cells!s:.300}. Put quotes round text that holds the "
            "separator."
        )
    return Line(row.number, [row.cells[n] if n < len(row.cells) else "" for n in columns])


def read_columns(path: Path, names: Sequence[str], most: int) -> list[Line]:
    """The named cells of each row, exactly as typed. Other columns are passed over."""
    rows = read_sheet(path, names, most) or [Line(1, [])]
    header, *body = rows[header_place(rows, names) :]
    if wrong := [name for name in names if header.headings.count(name) != 1]:
        raise QkovError(
            f"{path}, line {header.number}: there must be one column called {wrong[0]}, and the "
            f"header is {header.cells!s:.300}. Name the columns {', '.join(names)}."
        )
    columns = [header.headings.index(name) for name in names]
    return [under(path, header, row, columns) for row in body if row.headings != header.headings]
