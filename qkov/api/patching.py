"""`Circuits.patch`: from rows as people pass them to the table of heads."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from qkov.analyses.patching.batch import PATCH_SITES
from qkov.analyses.patching.heads import patch_heads
from qkov.analyses.patching.params import PatchingParams
from qkov.api.rows import GivenRows, runnable
from qkov.inputs.tasks import MOST_ROWS
from qkov.models.run.model import Model
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError

EVERY_SITE = {"path": "rows", "columns": {}, "rows": MOST_ROWS, "negligible": 0, "edges": 0}


def patch_rows(
    model: Model, rows: GivenRows, sites: Sequence[str] | None, budget: int | str, columns: object
) -> pd.DataFrame:
    if sites is None:
        sites = PATCH_SITES
    sites = [sites] if isinstance(sites, str) else list(sites)
    if not sites or not set(sites) <= set(PATCH_SITES):
        raise QkovError(f"sites is {sites}, but must be some of {', '.join(PATCH_SITES)}.")
    params = parse(EVERY_SITE | {"budget": budget}, PatchingParams, Path("patch"))
    measured = runnable(model, rows, columns)
    head_rows, circuit = patch_heads(measured, sites, params)
    table: pd.DataFrame = head_rows.data.to_pandas()
    table.attrs.update(
        clean=measured.performance.clean,
        contrast=measured.performance.contrast,
        kept=circuit.kept,
        kept_empty=circuit.kept_empty,
    )
    return table
