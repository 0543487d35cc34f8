"""A task's rows, in the forms that people pass them."""

import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from qkov.analyses.patching.measure import Measurements
from qkov.inputs.lines import Line, as_cell
from qkov.inputs.task_files import Layout, TaskColumns, read_task
from qkov.inputs.tasks import (
    COLUMNS,
    MOST_ROWS,
    Problem,
    Task,
    TaskLine,
    encode_task,
    space_hints,
)
from qkov.models.run.model import Model
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError

# A warning names the user's line, above this and its caller, the runner, `on_device` and the API.
CALLERS_FRAME = 6

GivenRows = Iterable[object] | PathLike[str]  # or the name of a task file


def _holds_ids(answer: object) -> bool:
    """As everywhere in the API, a whole number is a token's id."""
    members = list(answer) if isinstance(answer, list | tuple | np.ndarray) else [answer]
    is_id = [isinstance(member, Integral) for member in members]
    if any(is_id) and not all(is_id):
        raise QkovError(f"rows: a set is all texts or all ids, but one is {answer!r:.200}.")
    return any(is_id)


def _record(row: object) -> Mapping[object, object]:
    if isinstance(row, Mapping):
        return row
    if not isinstance(row, tuple | list) or len(row) != len(COLUMNS):
        raise QkovError(f"rows: each is four texts ({', '.join(COLUMNS)}), but one is {row!r}.")
    text, contrast, answer, versus = row
    return {
        "text": text,
        "contrast": contrast,
        "answer_id" if _holds_ids(answer) else "answer": answer,
        "versus_id" if _holds_ids(versus) else "versus": versus,
    }


def _line(number: int, record: Mapping[object, object], columns: TaskColumns) -> TaskLine:
    """It is read as a file's record is."""
    where = f"rows, line {number}"
    header = Line(number, [as_cell(key) for key in record])
    row = Line(number, [as_cell(value) for value in record.values()])
    return Layout(header, where, columns).line(row, where)


def _task(rows: GivenRows, columns: TaskColumns) -> Task:
    if isinstance(rows, str | PathLike):
        if not Path(rows).is_file():
            raise QkovError(f"rows: there is no file {rows}. Give a task's file, or its rows.")
        return read_task(Path(rows).stem, Path(rows), columns)
    given = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    lines = [_line(number, _record(row), columns) for number, row in enumerate(given, start=1)]
    if not 1 <= len(lines) <= MOST_ROWS:
        raise QkovError(f"rows: a task has from 1 to {MOST_ROWS:,} rows, and not {len(lines):,}.")
    return Task("rows", "rows", lines)


def _messages(problems: list[Problem]) -> list[str]:
    return [f"{problem['place']}: {problem['problem']}" for problem in problems]


def runnable(model: Model, given: GivenRows, columns: object) -> Measurements:
    """On the rows that the model can run. Each of the others gets a warning."""
    task = _task(given, parse(columns or {}, TaskColumns, Path("columns")))
    if not model.arch.n_layers:
        raise QkovError("Patching takes a model with layers, and this one has none.")
    rows, problems = encode_task(task, model.vocabulary, model.arch.context)
    if not rows:
        raise QkovError("\n".join(_messages(problems)))
    measured = Measurements(model, rows, task.name)
    performance = measured.performance
    if not performance.is_solved:
        problems += space_hints(task, model.vocabulary)
    for message in _messages(problems):
        warnings.warn(message, stacklevel=CALLERS_FRAME)
    if not performance.has_gap:
        raise QkovError(
            f"rows: the answers lead by {performance.clean:+.2f} after the texts and by "
            f"{performance.contrast:+.2f} after the contrasts, so there is no gap to "
            "explain. Choose a task that the model can do."
        )
    return measured
