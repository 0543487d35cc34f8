"""`Circuits.patch`: from rows as people pass them to the table of heads."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd

from qkov.analyses.patching.batch import PATCH_SITES
from qkov.analyses.patching.heads import patch_heads
from qkov.analyses.patching.measure import Measurements
from qkov.analyses.patching.params import PatchingParams
from qkov.inputs.lines import Line, as_cell
from qkov.inputs.task_files import Layout
from qkov.inputs.tasks import COLUMNS, MOST_ROWS, Problem, Task, TaskLine, encode_task, space_hints
from qkov.models.run.model import Model
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError

# A warning names the user's line, above this module, the runner, `on_device` and the API.
CALLERS_FRAME = 6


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


def _line(number: int, record: Mapping[object, object]) -> TaskLine:
    """It is read as a file's record is."""
    where = f"rows, line {number}"
    header = Line(number, [as_cell(key) for key in record])
    row = Line(number, [as_cell(value) for value in record.values()])
    return Layout(header, where).line(row, where)


def _task(rows: Iterable[object]) -> Task:
    given = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    lines = [_line(number, _record(row)) for number, row in enumerate(given, start=1)]
    return Task("rows", "rows", lines)


def _messages(problems: list[Problem]) -> list[str]:
    return [f"{problem['place']}: {problem['problem']}" for problem in problems]


def _measured(model: Model, task: Task) -> Measurements:
    """Of the rows that the model can run. Each of the others gets a warning."""
    if not 1 <= len(task.lines) <= MOST_ROWS or not model.arch.n_layers:
        raise QkovError(f"Patching takes a model with layers, and from 1 to {MOST_ROWS:,} rows.")
    rows, problems = encode_task(task, model.vocabulary, model.arch.context)
    if not rows:
        raise QkovError("\n".join(_messages(problems)))
    measured = Measurements(model, rows, task.name)
    if not measured.is_solved:
        problems += space_hints(task, model.vocabulary)
    for message in _messages(problems):
        warnings.warn(message, stacklevel=CALLERS_FRAME)
    return measured


def patch_rows(
    model: Model, rows: Iterable[object], sites: Sequence[str] | None, budget: int | str
) -> pd.DataFrame:
    if sites is None:
        sites = PATCH_SITES
    sites = [sites] if isinstance(sites, str) else list(sites)
    if not sites or not set(sites) <= set(PATCH_SITES):
        raise QkovError(f"sites is {sites}, but must be some of {', '.join(PATCH_SITES)}.")
    params = parse({"path": "rows", "budget": budget}, PatchingParams, Path("patch"))
    measured = _measured(model, _task(rows))
    if not measured.has_gap:
        raise QkovError(
            f"rows: the answers lead by {measured.text_lead:+.2f} after the texts and by "
            f"{measured.contrast_lead:+.2f} after the contrasts, so there is no gap to "
            "explain. Choose a task that the model can do."
        )
    head_rows, circuit = patch_heads(measured, sites, params)
    table: pd.DataFrame = head_rows.data.to_pandas()
    table.attrs.update(
        clean=measured.text_lead,
        contrast=measured.contrast_lead,
        kept=circuit.kept,
        kept_empty=circuit.kept_empty,
    )
    return table
