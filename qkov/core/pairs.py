"""A user's file of word pairs, as a spreadsheet or a person saves it."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from qkov.core.errors import QkovError
from qkov.core.sheets import MOST_CHARACTERS
from qkov.core.text import read_text

MOST_PAIRS = 5000
HEADINGS = {
    *("source", "output", "out", "target", "input", "word", "token", "first", "second", "from"),
    *("to", "question", "answer", "country", "capital", "singular", "plural", "key", "value"),
}


@dataclass(frozen=True)
class PairsFile:
    pairs: list[tuple[str, str]]
    header: tuple[str, str] | None


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row if cell.strip()]) for row in reader)
    return [(line, cells) for line, cells in rows if cells and not cells[0].startswith("# ")]


def read_pairs(path: Path, header: bool | None = None) -> PairsFile:
    """Unless told, the first row is a header if both its cells are usual headings."""
    if not path.is_file():
        raise QkovError(f"--pairs: {path} is not a file. Give a CSV file with two words a line.")
    text = read_text(path, MOST_CHARACTERS).removeprefix("sep=;\n").removeprefix("sep=,\n")
    try:
        readings = [_rows(text, delimiter) for delimiter in ",\t;"]
    except csv.Error as error:
        raise QkovError(f"{path} is not CSV ({error}). Write two words a line.") from None
    rows = max(readings, key=lambda rows: sum(len(cells) == 2 for _, cells in rows))
    for line, cells in rows:
        if len(cells) != 2:
            raise QkovError(
                f"{path}, line {line}: a pair is 2 values, and this has {len(cells)}. Write two "
                "words a line, split by a comma, a tab or a semicolon."
            )
    pairs = [(first, second) for _, (first, second) in rows]
    if len(pairs) > MOST_PAIRS:
        raise QkovError(f"{path} has {len(pairs):,} pairs, but the limit is {MOST_PAIRS:,}.")
    if header is None:
        header = bool(pairs) and all(cell.lower().rstrip("12_ ") in HEADINGS for cell in pairs[0])
    if len(pairs) <= header:
        raise QkovError(f"{path} has no pairs. Write two words a line, such as France,Paris.")
    if header and pairs[0][1].lower() in ("source", "input", "from"):
        return PairsFile([(second, first) for first, second in pairs[1:]], pairs[0])
    return PairsFile(pairs[header:], pairs[0] if header else None)
