from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from qkov.analyses.paths.orders import RowsByTable, window_rows
from qkov.analyses.paths.params import PathsParams
from qkov.analyses.paths.tables import HEADS, ORDERS, TRUST, VIRTUAL_HEADS
from qkov.analyses.paths.trust import Trust
from qkov.circuits.factors import Factors
from qkov.measures.corpus import Corpus
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.table import HEAD, PAIR, Rows

KEYS = {ORDERS: ["order"], HEADS: list(HEAD), VIRTUAL_HEADS: list(PAIR)}


def _summarise(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Means over the windows, with the standard errors of loss and gain."""
    if rows.empty:
        return rows
    groups = rows.groupby(keys)
    errors = groups.sem().filter(["loss", "gain"]).add_suffix("_error")
    return groups.mean().join(errors).reset_index()


def analyse(model: Model, factors: Factors, corpus: Corpus, params: PathsParams) -> Iterator[Rows]:
    count = min(model.arch.amount("paths.windows", params.windows), len(corpus.windows))
    chosen = np.linspace(0, len(corpus.windows) - 1, count).round().astype(int)
    trust = Trust(model, factors)
    rows: RowsByTable = {table: [] for table in KEYS}
    for ids in progress("paths", torch.as_tensor(corpus.windows[chosen]), "window"):
        trace = model.trace(ids, "stream", "value", "pattern", "output")
        trust.add(ids, trace)
        if model.arch.attention_only:
            for table, found in window_rows(model, ids, trace).items():
                rows[table] += found
    facts = {"windows": count, "window": corpus.windows.shape[1]}
    for table, keys in KEYS.items():
        yield table.rows(_summarise(pd.DataFrame(rows[table]), keys), **facts)
    yield TRUST.rows(trust.columns(), **facts)
