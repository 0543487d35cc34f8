"""Users' tables, as a person, a spreadsheet or a script saves them."""

import csv
import io
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from qkov.core.errors import QkovError
from qkov.core.text import read_text, text_files

SEPARATORS = ",\t;|"
MOST_CHARACTERS = 20_000_000
HEADER_WITHIN = 20  # rows, so that a title and notes may come first


class Line(NamedTuple):
    number: int
    cells: list[str]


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
    return dict(sorted(found.items()))


def _json_lines(path: Path, text: str) -> list[Line]:
    """Objects become a header and rows."""
    records = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if line.strip():
                records.append((number, dict(json.loads(line).items())))
        except (ValueError, AttributeError, RecursionError):
            raise QkovError(
                f"{path}, line {number} is not a JSON object. Write one {{...}} on each line."
            ) from None
    header = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [(n, [record.get(key) for key in header]) for n, record in records]
    return [
        Line(1, header),
        *(Line(n, ["" if x is None else str(x) for x in row]) for n, row in rows),
    ]


def _separated(path: Path, text: str, separator: str, spaced: bool) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=spaced)
    try:
        start = 1
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].startswith(("# ", "sep=")):
                yield Line(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise QkovError(f"{path}, line {start} is not CSV ({error}). Check its quotes.") from None


def readings(path: Path, spaced: bool = False) -> list[list[Line]]:
    """The file's rows under each separator. With `spaced`, spaces after one are dropped."""
    text = read_text(path, MOST_CHARACTERS)
    if kind_of(path) in (".jsonl", ".ndjson", ".json"):
        return [_json_lines(path, text)]
    return [list(_separated(path, text, separator, spaced)) for separator in SEPARATORS]


def _headings(line: Line) -> list[str]:
    return [cell.strip().lower() for cell in line.cells]


def _header(tried: list[list[Line]], names: Collection[str]) -> tuple[list[Line], int]:
    """The reading and the row that have most of these headings."""
    places = [(rows, n) for rows in tried for n in range(min(len(rows), HEADER_WITHIN))]
    return max(places, key=lambda at: len({*names} & {*_headings(at[0][at[1]])}), default=([], 0))


def read_columns(path: Path, names: Sequence[str]) -> list[Line]:
    """The named cells of each row, exactly as typed. Other columns are passed over."""
    rows, start = _header(readings(path), names)
    if rows and all(cell.startswith(" ") for cell in rows[start].cells[1:]):
        rows, start = _header(readings(path, spaced=True), names)
    header = rows[start] if rows else Line(1, [])
    headings = _headings(header)
    if wrong := [name for name in names if headings.count(name) != 1]:
        raise QkovError(
            f"{path}, line {header.number}: there must be one column called {wrong[0]}, and the "
            f"header is {header.cells}. Name the columns {', '.join(names)}."
        )
    found = []
    for number, cells in rows[start + 1 :]:
        if any(cells[len(headings) :]):
            raise QkovError(
                f"{path}, line {number} has {len(cells)} cells, but the header has "
                f"{len(headings)}: {cells}. Put quotes round text that holds the separator."
            )
        cells += [""] * len(headings)
        found.append(Line(number, [cells[headings.index(name)] for name in names]))
    return found
