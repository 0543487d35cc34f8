"""Which rows and columns of a user's table are its word pairs."""

import json
import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from qkov.inputs.lines import (
    OPENING_ROWS,
    Line,
    Nested,
    as_cell,
    as_heading,
    check_width,
    note_passed_over,
    place,
)
from qkov.inputs.sheets import RECORD_KINDS, may_be_remark, read_sheet
from qkov.inputs.text import kind_of, note, read_text
from qkov.runtime.errors import QkovError

MOST_PAIRS = 5000
SOURCE_HEADINGS = {"source", "input", "from", "subject"}
OUTPUT_HEADINGS = {"output", "out", "target", "to", "object"}
USUAL_HEADINGS = {
    *SOURCE_HEADINGS,
    *OUTPUT_HEADINGS,
    *("word", "token", "first", "second", "question", "answer", "country", "capital"),
    *("singular", "plural", "key", "value"),
}
INDEX_HEADINGS = {"id", "index"}
QUOTED = re.compile(r"""['"‘“„«](.+)['"’”“»]""")
NUMBER = re.compile(r"[-+]?[\d.,]*\d%?")
TWO_WORDS = re.compile(r"(\S+?)(?::| ->| →)? +(\S+)")  # hot cold, hot: cold or hot -> cold
ADVICE = "Write two words a line, such as France,Paris."
HOW_TO_CHOOSE = (
    "Head two columns `source` and `output`, or choose them with relations.columns in params.yaml "
    "(in `qkov query`, --source-column and --output-column)."
)

Choice = tuple[str | int, str | int]  # the source's column and the output's: a heading, or from 1


@dataclass(frozen=True)
class PairsFile:
    pairs: list[tuple[str, str]]
    header: tuple[str, str] | None
    has_chosen_columns: bool


# The rows


def _mapped_words(path: Path) -> list[Line]:
    """The rows of {"France": "Paris", ...}, or none if the file is anything else."""
    try:
        items = json.loads(read_text(path), object_pairs_hook=tuple)  # which keeps repeated keys
    except (ValueError, RecursionError):
        return []
    if not isinstance(items, tuple) or any(isinstance(value, tuple | list) for _, value in items):
        return []
    if all(as_heading(key) in USUAL_HEADINGS for key, _ in items):
        return []
    return [Line(number, list(map(as_cell, item))) for number, item in enumerate(items, start=1)]


def _unquoted(cell: str) -> str:
    if isinstance(cell, Nested):
        return cell
    quoted = QUOTED.fullmatch(cell.strip())
    return (quoted[1] if quoted else cell).strip()


def _split_at_space(row: Line) -> Line:
    words = TWO_WORDS.fullmatch(row.cells[0].strip()) if len(row.cells) == 1 else None
    return Line(row.number, list(words.groups())) if words else row


def _usual_headings(row: Line) -> dict[int, str]:
    """A row's usual headings, by column. word1 and word_3 both count as word."""
    names = [heading.rstrip("0123456789_ ") for heading in row.headings]
    return {column: name for column, name in enumerate(names) if name in USUAL_HEADINGS}


def _names_columns(row: Line, choice: Choice | None) -> bool:
    chosen = {as_heading(column) for column in choice or () if isinstance(column, str)}
    has_chosen = bool(chosen) and chosen <= set(row.headings)
    has_index = len(row.cells) > 2 and row.headings[0] in INDEX_HEADINGS
    return has_chosen or has_index or len(_usual_headings(row)) >= 2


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


def _count_titles(rows: list[Line], choice: Choice | None) -> int:
    for index, row in enumerate(rows[:OPENING_ROWS]):
        if _names_columns(row, choice):
            return index
        if _is_plain_pair(row):
            break  # so any headings below it are words too
    n_titles = len(list(takewhile(_is_title, rows)))
    # If every row looks like a title they all stay, and the first is named as the mistake.
    return n_titles if n_titles < len(rows) else 0


def _is_remark(path: Path, row: Line) -> bool:
    is_pair_of_backticks = row.cell(0) == "```" and len(row.filled) > 1
    return may_be_remark(path, row) and not is_pair_of_backticks


def _table(path: Path, choice: Choice | None) -> list[Line]:
    """The header, if there is one, and the pairs."""
    rows = _mapped_words(path) if kind_of(path) == ".json" else []
    rows = rows or read_sheet(path, headings=(), most=MOST_PAIRS, spaced=True)
    note_passed_over(path, [row for row in rows if _is_remark(path, row)], "a remark")
    rows = [row for row in rows if not _is_remark(path, row)]
    is_typed = kind_of(path) not in RECORD_KINDS
    if is_typed and sum(len(row.cells) == 1 for row in rows) > len(rows) / 2:
        rows = [_split_at_space(row) for row in rows]
    rows = [row._replace(cells=[_unquoted(cell) for cell in row.cells]) for row in rows]
    n_titles = _count_titles(rows, choice) if is_typed else 0
    note_passed_over(path, rows[:n_titles], "a title")
    return rows[n_titles:]


def _starts_with_header(path: Path, rows: list[Line], choice: Choice | None) -> bool:
    """Whether the first row has usual headings, or no number where every other row has one."""
    first, *others = rows
    if kind_of(path) in RECORD_KINDS:  # where ["question", "answer"] is a pair like any other
        return False
    if _names_columns(first, choice):
        return True
    if len(first.cells) <= 2 or not others:
        return False
    for column, cell in enumerate(first.cells):
        if not _is_number(cell) and all(_is_number(row.cell(column)) for row in others):
            return True
    return False


# The columns


def _chosen_columns(first: Line, has_header: bool, choice: Choice) -> list[int] | None:
    """The indices of the columns that the user chose, or None if the file lacks one."""
    columns = []
    for wanted in choice:
        if isinstance(wanted, int) and 1 <= wanted <= len(first.cells):
            columns.append(wanted - 1)
        elif isinstance(wanted, str) and has_header and as_heading(wanted) in first.headings:
            columns.append(first.headings.index(as_heading(wanted)))
        else:
            return None
    return columns


def _starts_with_index(first: Line, others: list[Line]) -> bool:
    """Whether the first column is headed so, is empty, or numbers the rows as pandas does."""
    if len(first.cells) <= 2 or not others:
        return False
    leading = [row.cell(0) for row in others]
    numbers_rows = all(map(str.isdigit, leading)) and len(set(leading)) == len(leading)
    is_empty = not first.cells[0] and not any(leading)
    return first.headings[0] in INDEX_HEADINGS or numbers_rows or is_empty


def _unclear(path: Path, first: Line) -> QkovError:
    return QkovError(
        f"{path}: it is not clear which two of the columns {first.cells!s:.200} are the pairs. "
        f"{HOW_TO_CHOOSE}"
    )


def _word_columns(path: Path, rows: list[Line], has_header: bool) -> list[int]:
    """The source's column and the output's, where the user has not chosen them."""
    first, *others = rows
    headings = _usual_headings(first) if has_header else {}
    sources = [column for column, name in headings.items() if name in SOURCE_HEADINGS]
    outputs = [column for column, name in headings.items() if name in OUTPUT_HEADINGS]
    if len(sources) == len(outputs) == 1:
        return sources + outputs

    start = 1 if _starts_with_index(first, others) else 0
    filled = [
        column for column in range(start, len(first.cells)) if any(row.cell(column) for row in rows)
    ]
    columns = list(headings) if len(headings) >= 2 else [start, start + 1]
    if len(columns) > 2:
        raise _unclear(path, first)
    if len(headings) < 2 and len(filled) > 2:
        has_one_source = len(others) > 1 and len({row.cell(start) for row in others}) == 1
        if has_one_source or not set(headings) <= set(columns):
            raise _unclear(path, first)
        note(f"{path}: columns {start + 1} and {start + 2} are read as the pairs. {HOW_TO_CHOOSE}")

    left, right = columns
    source_is_second = right in sources and left not in sources
    output_is_first = left in outputs and right not in outputs
    return [right, left] if source_is_second or output_is_first else columns


def _pair(path: Path, first: Line, row: Line, columns: list[int]) -> tuple[str, str]:
    check_width(path, first, row)
    source, output = map(row.cell, columns)
    if not (source and output) or isinstance(source, Nested) or isinstance(output, Nested):
        raise QkovError(
            f"{place(path, row.number)}: a pair is two words side by side, and this is "
            f"{row.cells!s:.200}. {ADVICE}"
        )
    return source, output


def read_pairs(path: Path, header: bool | None = None, choice: Choice | None = None) -> PairsFile:
    """`header` says whether there is one, and `choice` counts if the file has those columns."""
    if not path.is_file():
        raise QkovError(f"--pairs: {path} is not a file. Give a CSV file with two words a line.")
    rows = _table(path, choice)
    if rows and header is None:
        header = _starts_with_header(path, rows, choice)
    has_header = bool(rows) and (rows[0].is_keys or bool(header))
    body = rows[1:] if has_header else rows
    if not body:
        raise QkovError(f"{path} has no pairs. {ADVICE}")
    if len(body) > MOST_PAIRS:
        raise QkovError(f"{path} is over the limit of {MOST_PAIRS:,} pairs. Give a sample of it.")

    first = rows[0]
    chosen = _chosen_columns(first, has_header, choice) if choice else None
    columns = chosen or _word_columns(path, rows, has_header)
    pairs = [_pair(path, first, row, columns) for row in body]
    headings = (first.cell(columns[0]), first.cell(columns[1])) if has_header else None
    return PairsFile(pairs, headings, has_chosen_columns=chosen is not None)
