"""A bounded share of the top-k tables, which may be far too large to show whole.

A row is a source's id, then the ids and the scores of its best tokens in each table.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from qkov.core.heads import Head
from qkov.core.run import Run
from qkov.report.explorer.values import rounded

TOP, EXAMPLES_TOP = 5, 10
SOURCES_IN_ALL, SOURCES_IN_ONE = 30_000, 2_000
Entries = dict[int, tuple[list[int], list[float | None]]]


def share(tables: int) -> int:
    """How many common sources, and at most how many notable ones, each table keeps."""
    return max(1, min(SOURCES_IN_ONE, SOURCES_IN_ALL // max(1, tables)))


def commonest(run: Run, count: int) -> list[int]:
    """Of the tabulated sources, which are the same for every head and for the bigrams."""
    ids = pq.read_table(run.data / "tables/bigram.parquet", columns=["source_id"])["source_id"]
    sources = ids.unique().to_numpy()
    p = run.table("corpus_stats/frequencies")["p"].to_numpy()
    return list(map(int, sources[np.argsort(-p[sources], kind="stable")[:count]]))


def entries(columns: Mapping[str, Any], top: int, sources: list[int] | None = None) -> Entries:
    """From a table in long form, where each source's entries stand together, best first."""
    source, rank = np.asarray(columns["source_id"]), np.asarray(columns["rank"])
    k = int(rank.max())
    source = source[::k]
    kept = slice(None) if sources is None else np.isin(source, sources)
    ids, scores = (np.asarray(columns[c]).reshape(-1, k)[kept, :top] for c in ("token_id", "score"))
    pairs = zip(ids.tolist(), rounded(scores, 2), strict=True)
    return dict(zip(source[kept].tolist(), pairs, strict=True))


def joined(sources: Iterable[int], *tables: Entries) -> list[list[Any]]:
    return [[source, *(table[source] for table in tables)] for source in sources]


class TopTable:
    """Reads one row group at a time, and no text. No row group spans two heads."""

    def __init__(self, path: Path) -> None:
        self.file = pq.ParquetFile(path)
        self.groups: dict[Head | None, list[int]] = defaultdict(list)
        names = self.file.schema_arrow.names
        keys = [names.index(key) for key in Head._fields if key in names]
        for n in range(self.file.num_row_groups):
            place = [self.file.metadata.row_group(n).column(key).statistics.min for key in keys]
            self.groups[Head(*place) if place else None].append(n)

    def read(self, sources: list[int], head: Head | None = None) -> Entries:
        found: Entries = {}
        for n in self.groups[head]:
            columns = ["source_id", "rank", "token_id", "score"]
            found |= entries(self.file.read_row_group(n, columns, use_threads=False), TOP, sources)
        return found


def bigram_rows(run: Run) -> list[list[Any]]:
    sources = commonest(run, SOURCES_IN_ONE if run.arch.n_layers else SOURCES_IN_ALL)
    return joined(sources, TopTable(run.data / "tables/bigram.parquet").read(sources))
