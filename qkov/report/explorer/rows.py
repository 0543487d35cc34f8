"""A bounded share of the top-k tables, which may be far too large to show whole.

A row is a source's id, and then its entries in each table.
"""

from collections.abc import Iterable

import numpy as np

from qkov.report.explorer.ranked import NO_HEAD, RankedTable
from qkov.store.run import Run

TOP = 5  # entries in a row
EXAMPLES_TOP = 10  # and in a row for one of the user's tokens
DIGITS = 2  # of a score
SOURCES_IN_ALL = 30_000  # over all the heads
SOURCES_IN_ONE = 2_000


def sources_each(n_heads: int) -> int:
    """How many common sources, and at most how many notable ones, each head keeps."""
    even_share = SOURCES_IN_ALL // max(1, n_heads)
    return max(1, min(SOURCES_IN_ONE, even_share))


def commonest(run: Run, count: int) -> list[int]:
    """Of the bigram table's sources, which every head's tables have too."""
    sources = run.rows("tables/bigram", ["source_id"], rank=[1])["source_id"].to_numpy()
    frequencies = run.table("corpus_stats/frequencies")["p"].to_numpy()
    commonest_first = sources[np.argsort(-frequencies[sources], kind="stable")]
    return [int(source) for source in commonest_first[:count]]


def read_top(run: Run, name: str, sources: Iterable[int], top: int = TOP) -> RankedTable:
    """The first ranks of these sources."""
    return RankedTable(run, name, source_id=list(sources), rank=list(range(1, top + 1)))


def rows_of(head: int, sources: list[int], *tables: RankedTable) -> list[tuple[object, ...]]:
    by_table = [table.entries(table.rows_of(head, sources), DIGITS) for table in tables]
    return list(zip(sources, *by_table, strict=True))


def bigram_rows(run: Run) -> list[tuple[object, ...]]:
    sources = commonest(run, SOURCES_IN_ONE if run.arch.n_layers else SOURCES_IN_ALL)
    return rows_of(NO_HEAD, sources, read_top(run, "tables/bigram", sources))
