"""Which rows and columns of a user's table are its word pairs."""

import re
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from qkov.inputs.sheets import OPENING_ROWS, RECORD_KINDS, Line, kind_of, pick_cells, read_sheet
from qkov.runtime.errors import QkovError

MOST_PAIRS = 5000
SOURCE_HEADINGS = {"source", "input", "from"}
OUTPUT_HEADINGS = {"output", "out", "target", "to"}
DIRECTED_HEADINGS = SOURCE_HEADINGS | OUTPUT_HEADINGS
USUAL_HEADINGS = DIRECTED_HEADINGS | {
    *("word", "token", "first", "second", "question", "answer", "country", "capital"),
    *("singular", "plural", "key", "value"),
}
QUOTED = re.compile(r"""['"‘“„«](.+)['"’”“»]""")
NUMBER = re.compile(r"[-+]?[\d.,]*\d%?")
ADVICE = "Write two words a line, such as France,Paris."


@dataclass(frozen=True)
class PairsFile:
    pairs: list[tuple[str, str]]
    header: tuple[str, str] | None


def _unquoted(cell: str) -> str:
    quoted = QUOTED.fullmatch(cell.strip())
    return (quoted[1] if quoted else cell).strip()


def _usual_headings(row: Line) -> dict[int, str]:
    """Those in a row, by column. word1 and word_2 both count as word."""
    names = [heading.rstrip("12_ ") for heading in row.headings]
    return {column: name for column, name in enumerate(names) if name in USUAL_HEADINGS}


def _has_usual_headings(row: Line) -> bool:
    return len(_usual_headings(row)) >= 2


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def _is_plain_pair(row: Line) -> bool:
    """Single words or single numbers, unlike the title "Capitals, 2024"."""
    if len(row.filled) < 2 or any(" " in cell for cell in row.cells):
        return False
    return _is_number(row.cells[-2]) == _is_number(row.cells[-1])


def _is_title(row: Line) -> bool:
    """A lone cell or a phrase. A word with no partner is a mistake, and no title."""
    return len(row.filled) == 1 and (len(row.cells) == 1 or " " in row.filled[0])


def _without_titles(rows: list[Line]) -> list[Line]:
    for place, row in enumerate(rows[:OPENING_ROWS]):
        if _has_usual_headings(row):
            return rows[place:]
        if _is_plain_pair(row):
            break  # so any headings below it are words too
    # If every row looks like a title they all stay, and the first is named as the mistake.
    return list(dropwhile(_is_title, rows)) or rows


def _is_header(first: Line, others: list[Line]) -> bool:
    """It has usual headings, or a word or nothing where every other row has a number."""
    if _has_usual_headings(first):
        return True
    if len(first.cells) <= 2 or not others:
        return False
    for column, cell in enumerate(first.cells):
        if not _is_number(cell) and all(_is_number(row.cell(column)) for row in others):
            return True
    return False


def _starts_with_index(first: Line, others: list[Line]) -> bool:
    """Whether the first column is empty, or numbers the rows as pandas does."""
    if len(first.cells) <= 2 or not others:
        return False
    leading = [row.cells[0] for row in others]
    numbers_rows = all(map(str.isdigit, leading)) and len(set(leading)) == len(leading)
    is_empty = not first.cells[0] and not any(leading)
    return numbers_rows or is_empty


def _word_columns(rows: list[Line], headings: dict[int, str]) -> list[int]:
    """The two with the most telling headings, or else the first two after any index."""
    if len(headings) >= 2:
        columns = list(headings)
    else:
        start = 1 if _starts_with_index(rows[0], rows[1:]) else 0
        width = max(2, len(rows[0].cells))
        columns = list(range(start, width))
    directed = [column for column in columns if headings.get(column) in DIRECTED_HEADINGS]
    others = [column for column in columns if column not in directed]
    return [*directed, *others][:2]


def _is_output_first(first_heading: str | None, second_heading: str | None) -> bool:
    if second_heading in DIRECTED_HEADINGS:
        return second_heading in SOURCE_HEADINGS
    return first_heading in OUTPUT_HEADINGS


def _pairs_in(path: Path, rows: list[Line], columns: list[int]) -> list[tuple[str, str]]:
    picked = [pick_cells(path, rows[0], row, columns) for row in rows]
    pairs = []
    for row, (_, (first, second)) in zip(rows, picked, strict=True):
        if not (first and second):
            raise QkovError(
                f"{path}, line {row.number}: a pair is two words side by side, and this is "
                f"{row.cells!s:.200}. {ADVICE}"
            )
        pairs.append((first, second))
    return pairs


def read_pairs(path: Path, header: bool | None = None) -> PairsFile:
    """`header` says whether there is one, where the file does not show it."""
    if not path.is_file():
        raise QkovError(f"--pairs: {path} is not a file. Give a CSV file with two words a line.")
    rows = read_sheet(path, headings=(), most=MOST_PAIRS, spaced=True)
    rows = [Line(row.number, [_unquoted(cell) for cell in row.cells]) for row in rows]
    rows = _without_titles(rows)
    if rows and header is None:
        header = kind_of(path) in RECORD_KINDS or _is_header(rows[0], rows[1:])
    n_pairs = len(rows) - 1 if header else len(rows)
    if n_pairs < 1:
        raise QkovError(f"{path} has no pairs. {ADVICE}")

    headings = _usual_headings(rows[0]) if header else {}
    columns = _word_columns(rows, headings)
    pairs = _pairs_in(path, rows, columns)
    if n_pairs > MOST_PAIRS:
        raise QkovError(f"{path} is over the limit of {MOST_PAIRS:,} pairs. Give a sample of it.")
    if not header:
        return PairsFile(pairs, header=None)
    header_pair, *pairs = pairs
    if _is_output_first(headings.get(columns[0]), headings.get(columns[1])):
        pairs = [(source, output) for output, source in pairs]
    return PairsFile(pairs, header_pair)
