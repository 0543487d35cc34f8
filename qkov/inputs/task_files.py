"""Reading a task, in qkov's own layout or in those of EAP-IG and AutoCircuit."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from qkov.circuits.chat import Chat, as_chat, looks_like_chat
from qkov.inputs.lines import (
    Line,
    Nested,
    as_cell,
    as_heading,
    check_width,
    header_place,
    note_passed_over,
    place,
)
from qkov.inputs.sheets import list_in, may_be_remark, read_sheet
from qkov.inputs.tasks import COLUMNS, MOST_ROWS, Answer, Cells, Task, TaskLine
from qkov.inputs.templates import read_templates
from qkov.inputs.text import NO_BREAK_SPACE, kind_of, note_no_break_spaces
from qkov.params.values import Section, Text
from qkov.runtime.errors import QkovError

# What other tools call each column. The first that a file has is read.
PUBLISHED_HEADINGS = {
    "text": ("clean",),
    "contrast": ("corrupted", "corrupt"),
    "answer": ("correct_idx", "clean_answer_idx", "answers_idx", "answers"),
    "versus": ("incorrect_idx", "corrupted_answer_idx", "corrupted_answers_idx", "wrong_answers"),
}
PRINTED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*['"](role|content)['"]""")
TOKEN_ID = re.compile(r"\s*(\d{1,9})(\.0)?\s*")  # pandas writes 7.0 in a column with a gap


class TaskColumns(Section):
    """The user's own headings. Each counts in the files that have it."""

    text: Text | None = None
    contrast: Text | None = None
    answer: Text | None = None
    versus: Text | None = None
    answer_id: Text | None = None
    versus_id: Text | None = None

    def headings(self) -> dict[str, str]:
        return {key: as_heading(heading) for key, heading in self if heading is not None}


NO_CHOICE = TaskColumns()


class Column(NamedTuple):
    heading: str
    holds_ids: bool


def _columns_for(role: str, header: Line, chosen: dict[str, str]) -> list[Column]:
    """A role's columns: those that the user chose, or else qkov's own, or else another tool's."""
    keys = [key for key in (role, f"{role}_id") if key in TaskColumns.model_fields]
    preferences = [
        [Column(chosen[key], key != role) for key in keys if key in chosen],
        [Column(key, key != role) for key in keys],
        *([Column(name, name.endswith("_idx"))] for name in PUBLISHED_HEADINGS[role]),
    ]
    for columns in preferences:
        if present := [column for column in columns if column.heading in header.headings]:
            return present
    return []


def _token_ids(cell: str, where: str) -> tuple[int, ...]:
    listed = list_in(cell)
    ids = []
    for item in [cell] if listed is None else listed:
        number = TOKEN_ID.fullmatch(str(item))
        if not number:
            raise QkovError(
                f"{where} has {cell!r:.100}, but must be a token's id, or a list such as [11, 13]."
            )
        ids.append(int(number[1]))
    return tuple(ids)


def _words(cell: str, where: str) -> Answer:
    """Typed into a table, [] and [0] are text that code could go on with, and no lists."""
    listed = list_in(cell)
    is_code = listed is not None and len(listed) < 2 and not any(mark in cell for mark in "'\"")
    if not isinstance(cell, Nested) and (listed is None or is_code):
        return cell
    words = tuple(map(as_cell, listed or ()))
    if listed is None or any(isinstance(word, Nested) for word in words):
        raise QkovError(
            f'{where} has {cell:.100}, but must be text, or a list such as [" a", " b"].'
        )
    return words


def _messages(cell: str) -> Sequence[object]:
    """Those that a cell lists, in JSON or as pandas prints them. Other text gives none."""
    listed = list_in(cell)
    if listed is None and PRINTED_MESSAGES.match(cell):
        with suppress(ValueError, SyntaxError, RecursionError):
            listed = ast.literal_eval(cell.strip())
    is_meant = isinstance(cell, Nested) or PRINTED_MESSAGES.match(cell)
    return listed if is_meant and looks_like_chat(listed) else []


class Layout:
    """Which of a header's columns give each of a task's four cells."""

    def __init__(self, header: Line, where: str, choice: TaskColumns = NO_CHOICE) -> None:
        self.header = header
        self.columns = {role: _columns_for(role, header, choice.headings()) for role in COLUMNS}
        for role, columns in self.columns.items():
            if not columns or any(header.headings.count(name) > 1 for name, _ in columns):
                raise QkovError(
                    f"{where}: there must be one column called {role}, and the header is "
                    f"{header.cells!s:.300}. Name the columns {', '.join(COLUMNS)}, or choose "
                    "a file's with patching.columns in params.yaml, or with columns= in Python."
                )

    @property
    def headings(self) -> tuple[str, ...]:
        return tuple(name for columns in self.columns.values() for name, _ in columns)

    def _cell(self, role: str, row: Line) -> tuple[Column | None, str]:
        """A role's first filled cell, so that some rows can give text and others ids."""
        for column in self.columns[role]:
            if cell := row.cell(self.header.headings.index(column.heading)):
                return column, cell
        return None, ""

    def is_complete(self, row: Line) -> bool:
        return row.fits(self.header) and all(self._cell(role, row)[1] for role in COLUMNS)

    def _text(self, role: str, row: Line, where: str) -> str | Chat:
        _, cell = self._cell(role, row)
        if messages := _messages(cell):
            try:
                return as_chat(messages)
            except ValueError as error:
                raise QkovError(f"{where}: {role} {error}") from None
        if isinstance(cell, Nested):
            raise QkovError(
                f"{where}: {role} has {cell:.100}, but must be text, or a list of messages."
            )
        return cell

    def _answer(self, role: str, row: Line, where: str) -> Answer:
        column, cell = self._cell(role, row)
        if column is None:
            return ""
        read = _token_ids if column.holds_ids else _words
        return read(cell, f"{where}: {column.heading}")

    def line(self, row: Line, where: str) -> TaskLine:
        cells = Cells(
            self._text("text", row, where),
            self._text("contrast", row, where),
            self._answer("answer", row, where),
            self._answer("versus", row, where),
        )
        return TaskLine(row.number, cells)


def _read_table(name: str, file: Path, choice: TaskColumns) -> Task:
    published = [heading for headings in PUBLISHED_HEADINGS.values() for heading in headings]
    known = {*TaskColumns.model_fields, *published, *choice.headings().values()}
    rows = read_sheet(file, known, MOST_ROWS) or [Line(1, [])]
    n_titles = header_place(rows, known)
    header, *body = rows[n_titles:]
    layout = Layout(header, place(file, header.number), choice)

    lines = []
    passed_over = rows[:n_titles]
    for row in body:
        is_remark = may_be_remark(file, row) and not layout.is_complete(row)
        if is_remark or row.headings == header.headings:  # joined files repeat it
            passed_over.append(row)
        else:
            check_width(file, header, row)
            lines.append(layout.line(row, place(file, row.number)))
    note_passed_over(file, passed_over, "a title or a remark")
    if not 1 <= len(lines) <= MOST_ROWS:
        raise QkovError(
            f"{file} has {len(lines):,} rows, but a task has from 1 to {MOST_ROWS:,}. "
            f"{'Give a sample of them' if lines else 'Add some below the header'}."
        )
    return Task(name, file.as_posix(), lines, headings=layout.headings)


def read_task(name: str, file: Path, choice: TaskColumns = NO_CHOICE) -> Task:
    if kind_of(file) in (".yaml", ".yml"):
        lines, wanted = read_templates(file)
        task = Task(name, file.as_posix(), lines, wanted)
    else:
        task = _read_table(name, file, choice)
    if any(NO_BREAK_SPACE in text for line in task.lines for text in line.cells.texts):
        note_no_break_spaces(file)
    return task
