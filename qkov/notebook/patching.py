"""`Circuits.patch`: from rows as people pass them to the table of heads."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from qkov.analyses.patching.batch import PATCH_SITES
from qkov.analyses.patching.heads import patch_heads
from qkov.analyses.patching.measure import Measurements
from qkov.analyses.patching.params import PatchingParams
from qkov.inputs.sheets import Line
from qkov.inputs.tasks import COLUMNS, MOST_ROWS, Row, Task, encode_task
from qkov.models.run.model import Model
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError

# A warning names the user's line, above this module, the runner, `on_device` and the API.
CALLERS_FRAME = 6


def _line(number: int, row: object) -> Line:
    cells = [row.get(name) for name in COLUMNS] if isinstance(row, Mapping) else row
    if isinstance(cells, tuple | list) and len(cells) == len(COLUMNS):
        texts = [cell for cell in cells if isinstance(cell, str)]
        if len(texts) == len(COLUMNS):
            return Line(number, texts)
    raise QkovError(f"rows: each is four texts ({', '.join(COLUMNS)}), but one is {row!r}.")


def _encoded(model: Model, rows: Iterable[object]) -> list[Row]:
    """The rows that the model can run. Each of the others gets a warning."""
    given = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    lines = [_line(number, row) for number, row in enumerate(given, start=1)]
    if not 1 <= len(lines) <= MOST_ROWS or not model.arch.n_layers:
        raise QkovError(f"Patching takes a model with layers, and from 1 to {MOST_ROWS:,} rows.")
    good, problems = encode_task(Task("rows", "rows", lines), model.vocabulary, model.arch.context)
    messages = [f"{problem['place']}: {problem['problem']}" for problem in problems]
    if not good:
        raise QkovError("\n".join(messages))
    for message in messages:
        warnings.warn(message, stacklevel=CALLERS_FRAME)
    return good


def patch_rows(
    model: Model, rows: Iterable[object], sites: Sequence[str] | None, budget: int | str
) -> pd.DataFrame:
    if sites is None:
        sites = PATCH_SITES
    sites = [sites] if isinstance(sites, str) else list(sites)
    if not sites or not set(sites) <= set(PATCH_SITES):
        raise QkovError(f"sites is {sites}, but must be some of {', '.join(PATCH_SITES)}.")
    params = parse({"path": "rows", "budget": budget}, PatchingParams, Path("patch"))
    measured = Measurements(model, _encoded(model, rows), "rows")
    if not measured.has_gap:
        raise QkovError(
            f"rows: the answers lead by {measured.text_lead:+.2f} after the texts and by "
            f"{measured.contrast_lead:+.2f} after the contrasts, so there is no gap to "
            "explain. Choose a task that the model can do."
        )
    head_rows, circuit = patch_heads(measured, sites, params)
    table: pd.DataFrame = head_rows.data.to_pandas()
    table.attrs.update(clean=measured.text_lead, contrast=measured.contrast_lead, kept=circuit.kept)
    return table
