"""The API's calls that need torch, which is imported only when one is made."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from qkov.analyses.patching.measure import Measurements
from qkov.analyses.patching.params import PatchingParams
from qkov.analyses.patching.runs import SITES
from qkov.analyses.patching.tables import HEADS
from qkov.analyses.patching.work import patch_heads
from qkov.circuits.architecture import FACTORS
from qkov.circuits.arrays import Array
from qkov.circuits.factors import Factors
from qkov.inputs.sheets import Line
from qkov.inputs.tasks import COLUMNS, MOST_ROWS, Task, encode_task
from qkov.measures.described import described_patterns
from qkov.measures.description import DESCRIPTION, load_description, required
from qkov.models.run.model import Model
from qkov.params.reading import parse
from qkov.runtime.device import on_device
from qkov.runtime.errors import QkovError
from qkov.store.table import collect


@on_device
def attention(project: Path, ids: list[int], described: bool) -> Array:
    model, batch = Model.load(project / FACTORS), torch.tensor([ids])
    if described:
        found = required(load_description(project / DESCRIPTION), "described=True")
        factors, layers = Factors.load(project / FACTORS), range(model.arch.n_layers)
        patterns = [described_patterns(model, factors, found, n, batch)[-1] for n in layers]
    else:
        patterns = model.trace(batch, "pattern")["pattern"]
    return torch.cat([torch.zeros(0, model.arch.n_heads, len(ids), len(ids)), *patterns]).numpy(
        force=True
    )


def _line(number: int, row: Any) -> Line:
    cells: Any = [row.get(name) for name in COLUMNS] if isinstance(row, Mapping) else row
    is_row = isinstance(cells, tuple | list) and len(cells) == len(COLUMNS)
    if not (is_row and all(isinstance(cell, str) for cell in cells)):
        raise QkovError(f"rows: each is four texts ({', '.join(COLUMNS)}), but one is {row!r}.")
    return Line(number, list(cells))


@on_device
def patch(
    project: Path, rows: Iterable[Any], sites: Sequence[str] | None, budget: Any
) -> pd.DataFrame:
    sites = [sites] if isinstance(sites, str) else list(SITES if sites is None else sites)
    if not sites or set(sites) - set(SITES):
        raise QkovError(f"sites is {sites}, but must be some of {', '.join(SITES)}.")
    params = parse({"path": "rows", "budget": budget}, PatchingParams, Path("patch"))
    given = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    lines = [_line(number, row) for number, row in enumerate(given, start=1)]
    model = Model.load(project / FACTORS)
    if not 1 <= len(lines) <= MOST_ROWS or not model.arch.n_layers:
        raise QkovError(f"Patching takes a model with layers, and from 1 to {MOST_ROWS:,} rows.")
    good, problems = encode_task(Task("rows", "rows", lines), model.vocabulary, model.arch.context)
    messages = [f"{x['place']}: {x['problem']}" for x in problems]
    if not good:
        raise QkovError("\n".join(messages))
    for message in messages:
        warnings.warn(message, stacklevel=4)
    measured = Measurements(model, good)
    if not measured.has_gap:
        raise QkovError(
            f"rows: the answers lead by {measured.clean:+.2f} after the texts and by "
            f"{measured.contrast:+.2f} after the contrasts, so there is no gap to explain. Choose "
            "a task that the model can do."
        )
    heads, _, kept = patch_heads(measured, measured.estimates()[0], sites, params)
    table = collect([HEADS.rows(heads.assign(task="rows"))])[HEADS.name]
    table.attrs.update(clean=measured.clean, contrast=measured.contrast, kept=kept)
    return table
