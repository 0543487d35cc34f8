"""Trust in the raw tables, and for an attention-only model its loss by path order."""

from collections.abc import Iterable, Iterator

import pandas as pd
import torch

from qkov.analyses.paths.orders import LossRow, window_rows
from qkov.analyses.paths.params import PathsParams
from qkov.analyses.paths.schema import HEADS, ORDERS, TRUST, VIRTUAL_HEADS
from qkov.measures.corpus import Corpus, evenly_spread
from qkov.measures.trust import SUM_NAMES, correlation
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.table import HEAD, PAIR, Rows


def _over_windows(by_window: Iterable[list[LossRow]], keys: Iterable[str]) -> pd.DataFrame:
    """Each row's mean over the windows, with the standard errors of loss and gain."""
    rows = pd.DataFrame([row for of_window in by_window for row in of_window])
    if rows.empty:
        return rows
    groups = rows.groupby(list(keys))
    errors = groups.sem().filter(["loss", "gain"]).add_suffix("_error")
    return groups.mean().join(errors).reset_index()


def _trust(trust_sums: pd.DataFrame, windows: list[int]) -> pd.DataFrame:
    chosen = trust_sums[trust_sums["window"].isin(windows)]
    totals = chosen.set_index(list(HEAD)).astype(float).groupby(list(HEAD)).sum()
    for circuit in ("qk", "ov"):
        sums = totals[[f"{circuit}_{name}" for name in SUM_NAMES]].to_numpy()
        totals[f"{circuit}_trust"] = correlation(torch.tensor(sums)).numpy(force=True)
    return totals.reset_index()


def analyse(
    model: Model, corpus: Corpus, trust_sums: pd.DataFrame, params: PathsParams
) -> Iterator[Rows]:
    """`trust_sums` is corpus_stats/trust_sums."""
    n_windows, length = corpus.windows.shape
    chosen = evenly_spread(n_windows, model.arch.resolve_auto("paths.windows", params.windows))
    facts = {"windows": len(chosen), "window": length}
    yield TRUST.rows(_trust(trust_sums, chosen), **facts)

    by_window = []
    if model.arch.attention_only:  # an MLP is not linear, so paths through it do not add up
        for ids in progress("paths", torch.as_tensor(corpus.windows[chosen]), "window"):
            by_window.append(window_rows(model, ids, model.record(ids, "stream", "pattern")))
    yield ORDERS.rows(_over_windows((rows.orders for rows in by_window), ["order"]), **facts)
    yield HEADS.rows(_over_windows((rows.heads for rows in by_window), HEAD), **facts)
    virtual_heads = _over_windows((rows.virtual_heads for rows in by_window), PAIR)
    yield VIRTUAL_HEADS.rows(virtual_heads, **facts)
