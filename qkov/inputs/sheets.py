"""The one reader for users' tables, as a person, a spreadsheet or a script saves them."""

import csv
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from qkov.inputs.text import MOST_BYTES, MOST_CHARACTERS, decoded, joined, text_files
from qkov.runtime.errors import QkovError

SEPARATORS = ",\t;|"
RECORD_KINDS = (".jsonl", ".ndjson", ".json", ".parquet")  # whose first row is always a header
TABLE_KINDS = (".csv", ".tsv", *RECORD_KINDS)
OPENING_ROWS = 40  # the separator and the header are judged from these
PARQUET_BATCH_ROWS = 64  # few, since a row may be a whole document
MOST_COLUMNS = 1000
MOST_NAMED_FILES = 200

Records = Iterator[tuple[int, object]]  # each with its line's number


class Line(NamedTuple):
    """A row of a table, and where it starts in its file."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def headings(self) -> list[str]:
        """The cells as they are compared with the names of columns."""
        return [cell.strip().lower() for cell in self.cells]

    @property
    def is_remark(self) -> bool:
        return self.cells[0].startswith(("# ", "```"))

    def cell(self, column: int) -> str:
        """Empty where the row ends early."""
        return self.cells[column] if column < len(self.cells) else ""

    def count_headings(self, names: Collection[str]) -> int:
        return len(set(self.headings).intersection(names))


def kind_of(path: Path) -> str:
    """The file's ending, in lower case and before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def named_files(path: Path, key: str) -> dict[str, Path]:
    """A file, or a folder's files apart from its notes in markdown, by name without the ending."""
    files: dict[str, Path] = {}
    for file in text_files(path, key, may_be_empty=True):
        if kind_of(file) == ".md":
            continue
        unpacked = file.with_suffix("") if file.suffix.lower() == ".gz" else file
        name = unpacked.stem
        if name in files:
            raise QkovError(f"{key}: {files[name]} and {file} have the same name. Rename one.")
        files[name] = file
    if len(files) > MOST_NAMED_FILES:
        raise QkovError(f"{key} has {len(files):,} files, but the limit is {MOST_NAMED_FILES}.")
    return dict(sorted(files.items()))


def _text_lines(path: Path, parts: Iterable[str]) -> Iterator[str]:
    pending = ""
    for part in parts:
        rest_of_line, *later_lines = part.split("\n")
        pending += rest_of_line
        if len(pending) > MOST_CHARACTERS:
            raise QkovError(f"{path} has a line over the limit of {MOST_CHARACTERS:,} characters.")
        for line in later_lines:
            yield pending + "\n"
            pending = line
    yield pending


def _json_records(path: Path, most_bytes: int) -> Records:
    """One on each line, or a single list of them. A line that is not JSON gives None."""
    later_parts = decoded(path, most_bytes)
    first_part = next(later_parts, "")
    parts: Iterable[str] = chain([first_part], later_parts)
    if kind_of(path) == ".json" and first_part.lstrip().startswith("["):
        text = joined(path, parts)
        with suppress(ValueError, RecursionError):
            yield from enumerate(json.loads(text), start=1)
            return
        parts = [text]  # line by line, the fault gets a line's number
    for number, line in enumerate(_text_lines(path, parts), start=1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (ValueError, RecursionError):
            yield number, None


def _parquet_records(path: Path) -> Records:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        batches = pq.ParquetFile(path).iter_batches(PARQUET_BATCH_ROWS)
        records = chain.from_iterable(batch.to_pylist() for batch in batches)
        yield from enumerate(records, start=1)
    except (pa.ArrowException, OSError):
        raise QkovError(f"{path} is not a whole Parquet file. Save it again.") from None


def _as_cell(value: object) -> str:
    text = "" if value is None else str(value)
    return text.replace("\r\n", "\n").encode(errors="replace").decode()  # JSON allows half an emoji


def _from_records(path: Path, records: Records) -> Iterator[Line]:
    """A header of the keys in the opening records, and then a row for each record."""
    opening = list(islice(records, OPENING_ROWS))
    mappings = [record for _, record in opening if isinstance(record, dict)]
    header = list(dict.fromkeys(chain.from_iterable(mappings)))
    yield Line(1, header)
    for number, record in chain(opening, records):
        if not isinstance(record, dict):
            raise QkovError(
                f"{path}, line {number} is not a JSON object. Write one {{...}} on each line."
            )
        yield Line(number, [_as_cell(record.get(key)) for key in header])


def _separated(path: Path, lines: Iterable[str], separator: str, spaced: bool) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced)
    number = 1
    try:
        for cells in reader:
            row = Line(number, cells)
            is_hint_for_excel = number == 1 and row.cell(0).startswith("sep=")
            if row.filled and not is_hint_for_excel:
                yield row
            number = reader.line_num + 1
    except csv.Error as error:
        raise QkovError(f"{path}, line {number} is not CSV ({error}). Check its quotes.") from None


def _less_one_space(lines: Iterable[str], separator: str) -> Iterator[str]:
    """After each separator that is outside quotes. A second space belongs to the cell."""
    quotes_so_far = 0
    for line in lines:
        pieces = line.split('"')
        first_outside = quotes_so_far % 2
        for place in range(first_outside, len(pieces), 2):
            pieces[place] = pieces[place].replace(f"{separator} ", separator)
        quotes_so_far += line.count('"')
        yield '"'.join(pieces)


def _merit(rows: list[Line], headings: Collection[str]) -> tuple[int, float]:
    """Of the separator that gave these rows: the headings it shows, then its rows of one width."""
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


def _from_text(
    path: Path, headings: Collection[str], most_bytes: int, spaced: bool
) -> Iterator[Line]:
    later_parts = decoded(path, most_bytes)
    first_part = next(later_parts, "")

    def opening(separator: str) -> list[Line]:
        rows = _separated(path, first_part.splitlines(keepends=True), separator, spaced)
        return list(islice(rows, OPENING_ROWS))

    candidates = "\t" + SEPARATORS if kind_of(path) == ".tsv" else SEPARATORS  # a tie: the first
    separator = max(candidates, key=lambda candidate: _merit(opening(candidate), headings))
    lines = _text_lines(path, chain([first_part], later_parts))
    padding = _header_padding(opening(separator), headings)
    if padding == {1}:
        return _separated(path, _less_one_space(lines, separator), separator, spaced)
    is_aligned = min(padding, default=0) > 0
    return _separated(path, lines, separator, spaced=spaced or is_aligned)


def read_rows(
    path: Path, headings: Collection[str], most_bytes: int, spaced: bool = False
) -> Iterator[Line]:
    """Every row that is not blank, as it is read. With `spaced`, no cell starts with a space."""
    if kind_of(path) == ".parquet":
        rows = _from_records(path, _parquet_records(path))
    elif kind_of(path) in RECORD_KINDS:
        rows = _from_records(path, _json_records(path, most_bytes))
    else:
        rows = _from_text(path, headings, most_bytes, spaced)
    for row in rows:
        if not row.filled:
            continue
        if len(row.cells) > MOST_COLUMNS:
            raise QkovError(f"{path}, line {row.number} is over the limit of {MOST_COLUMNS} cells.")
        yield row


def read_sheet(
    path: Path, headings: Collection[str], most: int, spaced: bool = False
) -> list[Line]:
    """The rows of a small table, less remarks. One with far more than `most` is refused early."""
    rows = []
    characters = 0
    for row in read_rows(path, headings, MOST_BYTES, spaced):
        characters += sum(map(len, row.cells))
        if not row.is_remark:
            rows.append(row)
        if len(rows) > most + OPENING_ROWS or characters > MOST_CHARACTERS:
            raise QkovError(
                f"{path} is over the limit of {most:,} rows and {MOST_CHARACTERS:,} characters. "
                "Give a sample of it."
            )
    return rows


def header_place(rows: Sequence[Line], headings: Collection[str]) -> int:
    """Of the first row with most of these headings. Titles and notes may come before it."""
    places = range(min(len(rows), OPENING_ROWS))
    return max(places, key=lambda place: rows[place].count_headings(headings), default=0)


def pick_cells(path: Path, header: Line, row: Line, columns: Iterable[int]) -> Line:
    """A row's cells in these columns, once it is known to fit its header."""
    beyond_header = row.cells[len(header.cells) :]
    if any(cell.strip() for cell in beyond_header):
        raise QkovError(
            f"{path}, line {row.number} has {len(row.cells)} cells, but line {header.number} has "
            f"{len(header.cells)}: {row.cells!s:.300}. Put quotes round text that holds the "
            "separator."
        )
    return Line(row.number, [row.cell(column) for column in columns])


def read_columns(path: Path, names: Sequence[str], most: int) -> list[Line]:
    """The named cells of each row, exactly as typed. Other columns are passed over."""
    rows = read_sheet(path, names, most) or [Line(1, [])]
    header, *body = rows[header_place(rows, names) :]
    for name in names:
        if header.headings.count(name) != 1:
            raise QkovError(
                f"{path}, line {header.number}: there must be one column called {name}, and the "
                f"header is {header.cells!s:.300}. Name the columns {', '.join(names)}."
            )
    columns = [header.headings.index(name) for name in names]
    body = [row for row in body if row.headings != header.headings]  # joined files repeat it
    return [pick_cells(path, header, row, columns) for row in body]
