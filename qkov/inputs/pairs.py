"""Which rows and columns of a user's table are its word pairs."""

import re
from dataclasses import dataclass
from pathlib import Path

from qkov.inputs.sheets import OPENING, RECORDS, Line, kind_of, read_sheet, under
from qkov.runtime.errors import QkovError

MOST_PAIRS = 5000
SOURCES, OUTPUTS = {"source", "input", "from"}, {"output", "out", "target", "to"}
HEADINGS = {
    *SOURCES,
    *OUTPUTS,
    *("word", "token", "first", "second", "question", "answer", "country", "capital"),
    *("singular", "plural", "key", "value"),
}
QUOTED = re.compile(r"""['"‘“„«](.+)['"’”“»]""")


@dataclass(frozen=True)
class PairsFile:
    pairs: list[tuple[str, str]]
    header: tuple[str, str] | None


def _unquoted(cell: str) -> str:
    quoted = QUOTED.fullmatch(cell.strip())
    return (quoted[1] if quoted else cell).strip()


def _known(row: Line) -> dict[int, str]:
    """The usual headings in a row, by column."""
    names = (heading.rstrip("12_ ") for heading in row.headings)
    return {n: name for n, name in enumerate(names) if name in HEADINGS}


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]*\d%?", cell))


def _without_titles(rows: list[Line]) -> list[Line]:
    """A title is a lone cell or a phrase. A word with no partner is a mistake, and stays."""
    for n, row in enumerate(rows[:OPENING]):
        if len(_known(row)) >= 2:
            return rows[n:]
        are_alike = len({*map(_is_number, row.cells[-2:])}) == 1  # unlike "Capitals, 2024"
        if len(row.filled) > 1 and are_alike and " " not in "".join(row.cells):
            break  # it is a pair, so any headings below it are words too

    def is_title(row: Line) -> bool:
        return len(row.filled) == 1 and (len(row.cells) == 1 or " " in row.filled[0])

    return rows[next((n for n, row in enumerate(rows) if not is_title(row)), 0) :]


def _word_columns(first: Line, others: list[Line]) -> list[int]:
    """All but a leading column that is empty, or that numbers the rows as pandas does."""
    columns, leading = list(range(len(first.cells))), [row.cells[0] for row in others]
    numbers_rows = all(map(str.isdigit, leading)) and len(set(leading)) == len(leading)
    if len(columns) > 2 and others and (numbers_rows or not any([first.cells[0], *leading])):
        return columns[1:]
    return columns


def _is_header(first: Line, others: list[Line]) -> bool:
    """It has usual headings, or a word or nothing where every other row has a number."""
    above_numbers = (
        not _is_number(cell) and all(n < len(x.cells) and _is_number(x.cells[n]) for x in others)
        for n, cell in enumerate(first.cells)
    )
    return len(_known(first)) >= 2 or (len(first.cells) > 2 and bool(others) and any(above_numbers))


def read_pairs(path: Path, header: bool | None = None) -> PairsFile:
    """`header` says whether there is one, where the file does not show it."""
    if not path.is_file():
        raise QkovError(f"--pairs: {path} is not a file. Give a CSV file with two words a line.")
    rows = read_sheet(path, (), MOST_PAIRS, spaced=True)
    rows = _without_titles([Line(number, [*map(_unquoted, cells)]) for number, cells in rows])
    if rows and header is None:
        header = kind_of(path) in RECORDS or _is_header(rows[0], rows[1:])
    if len(rows) <= bool(header):
        raise QkovError(f"{path} has no pairs. Write two words a line, such as France,Paris.")
    known = _known(rows[0]) if header else {}
    columns = list(known) if len(known) >= 2 else [*_word_columns(rows[0], rows[1:]), 1]
    columns.sort(key=lambda n: known.get(n) not in SOURCES | OUTPUTS)
    chosen = [under(path, rows[0], row, columns[:2]) for row in rows]
    for row, (number, cells) in zip(rows, chosen, strict=True):
        if not all(cells) or len(row.cells) < 2:
            raise QkovError(
                f"{path}, line {number}: a pair is two words side by side, and this is "
                f"{row.cells!s:.200}. Write two words a line, such as France,Paris."
            )
    pairs = [(first, second) for _, (first, second) in chosen]
    if len(pairs) - bool(header) > MOST_PAIRS:
        raise QkovError(f"{path} is over the limit of {MOST_PAIRS:,} pairs. Give a sample of it.")
    if not header:
        return PairsFile(pairs, None)
    is_turned = known.get(columns[1]) in SOURCES
    return PairsFile([(b, a) if is_turned else (a, b) for a, b in pairs[1:]], pairs[0])
