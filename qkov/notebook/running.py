"""The API's calls that need torch, which is imported only when one is made."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from qkov.analyses.patching.batch import PATCH_SITES
from qkov.analyses.patching.heads import patch_heads
from qkov.analyses.patching.measure import Measurements
from qkov.analyses.patching.params import PatchingParams
from qkov.circuits.architecture import FACTORS
from qkov.circuits.factors import Factors
from qkov.inputs.sheets import Line
from qkov.inputs.tasks import COLUMNS, MOST_ROWS, Row, Task, encode_task
from qkov.measures.described import Described
from qkov.measures.description import DESCRIPTION, load_description, required
from qkov.measures.terms import TOP_RUNG
from qkov.models.run.model import Model
from qkov.params.reading import parse
from qkov.runtime.device import on_device
from qkov.runtime.errors import QkovError

CALLERS_FRAME = 5  # a warning names the user's line, above this module, `on_device` and the API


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


class Loaded:
    """A project's tensors on one device."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self.model = Model.load(project / FACTORS)

    @cached_property
    def described(self) -> Described:
        description = required(load_description(self.project / DESCRIPTION), "described=True")
        return Described(self.model, Factors.load(self.project / FACTORS), description)


class Runner:
    """The model is loaded by the first call, and stays loaded."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self.by_device: dict[torch.device, Loaded] = {}

    def _loaded(self) -> Loaded:
        """A call that does not fit on the GPU starts again on the CPU, and needs a copy there."""
        device = torch.get_default_device()
        if device not in self.by_device:
            self.by_device[device] = Loaded(self.project)
        return self.by_device[device]

    @on_device
    def attention(self, ids: list[int], described: bool) -> NDArray[np.float32]:
        loaded = self._loaded()
        arch = loaded.model.arch
        batch = torch.tensor([ids])
        if described:
            heads = loaded.described
            by_layer = [heads.patterns(layer, batch)[TOP_RUNG] for layer in range(arch.n_layers)]
        else:
            by_layer = loaded.model.trace(batch, "pattern").pattern
        no_layers = torch.zeros(0, arch.n_heads, len(ids), len(ids))
        return torch.cat([no_layers, *by_layer]).numpy(force=True)

    @on_device
    def patch(
        self, rows: Iterable[object], sites: Sequence[str] | None, budget: int | str
    ) -> pd.DataFrame:
        if sites is None:
            sites = PATCH_SITES
        sites = [sites] if isinstance(sites, str) else list(sites)
        if not sites or not set(sites) <= set(PATCH_SITES):
            raise QkovError(f"sites is {sites}, but must be some of {', '.join(PATCH_SITES)}.")
        params = parse({"path": "rows", "budget": budget}, PatchingParams, Path("patch"))
        model = self._loaded().model
        measured = Measurements(model, _encoded(model, rows), "rows")
        if not measured.has_gap:
            raise QkovError(
                f"rows: the answers lead by {measured.text_lead:+.2f} after the texts and by "
                f"{measured.contrast_lead:+.2f} after the contrasts, so there is no gap to "
                "explain. Choose a task that the model can do."
            )
        head_rows, circuit = patch_heads(measured, sites, params)
        table: pd.DataFrame = head_rows.data.to_pandas()
        table.attrs.update(
            clean=measured.text_lead, contrast=measured.contrast_lead, kept=circuit.kept
        )
        return table
