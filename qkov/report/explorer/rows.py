"""A bounded share of the top-k tables, which may be far too large to show whole.

A row is a source's id, then the ids and the scores of its best tokens in each table.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from qkov.report.explorer.values import rounded
from qkov.store.run import Run
from qkov.store.table import HEAD

TOP, EXAMPLES_TOP = 5, 10
SOURCES_IN_ALL, SOURCES_IN_ONE = 30_000, 2_000
Entries = dict[int, tuple[list[int], list[float | None]]]


def share(tables: int) -> int:
    """How many common sources, and at most how many notable ones, each table keeps."""
    return max(1, min(SOURCES_IN_ONE, SOURCES_IN_ALL // max(1, tables)))


def commonest(run: Run, count: int) -> list[int]:
    """Of the bigram table's sources, which every head's tables have too."""
    sources = run.rows("tables/bigram", ["source_id"], rank=[1])["source_id"].to_numpy()
    p = run.table("corpus_stats/frequencies")["p"].to_numpy()
    return list(map(int, sources[np.argsort(-p[sources], kind="stable")[:count]]))


def entries(columns: Mapping[str, Any] | pd.DataFrame, top: int) -> Entries:
    """From a table in long form, which has the same ranks for every source."""
    source, rank = np.asarray(columns["source_id"]), np.asarray(columns["rank"])
    order, k = np.lexsort((rank, source)), int(rank.max())
    ids, scores = (
        np.asarray(columns[c])[order].reshape(-1, k)[:, :top] for c in ("token_id", "score")
    )
    pairs = zip(ids.tolist(), rounded(scores, 2), strict=True)
    return dict(zip(source[order][::k].tolist(), pairs, strict=True))


def joined(sources: Iterable[int], *tables: Entries) -> list[list[Any]]:
    return [[source, *(table[source] for table in tables)] for source in sources]


def kept_rows(run: Run, name: str, sources: Iterable[int]) -> pd.DataFrame:
    """The first ranks of these sources, without their text."""
    columns = ["source_id", "rank", "token_id", "score", *(HEAD if name != "tables/bigram" else ())]
    return run.rows(name, columns, source_id=list(sources), rank=[*range(1, TOP + 1)])


def bigram_rows(run: Run) -> list[list[Any]]:
    sources = commonest(run, SOURCES_IN_ONE if run.arch.n_layers else SOURCES_IN_ALL)
    return joined(sources, entries(kept_rows(run, "tables/bigram", sources), TOP))
