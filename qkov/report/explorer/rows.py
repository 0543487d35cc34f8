"""The rows of the top-k tables that the explorer holds. A row is a source's id, and its entries.

The heads' tables may be far too large to show whole, so each head gets a bounded share. Every
token's rows go into *shards*, which the explorer loads one at a time.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from qkov.report.explorer.values import rounded, script
from qkov.store.atomic import write_bytes
from qkov.store.parquet import read_table
from qkov.store.run import Run

NO_HEAD = 0  # stands for the head in the bigram table, which has none

TOP = 5  # entries in a row
EXAMPLES_TOP = 10  # and in a row for one of the user's tokens
DIGITS = 2  # of a score
SOURCES_IN_ALL = 30_000  # over all the heads
SOURCES_IN_ONE = 2_000

SHARDS = "tokens/shards"
SHARD_TOKENS = 1024
SHARD_DIGITS = 1  # of a score: these files are much of the explorer's size


class RankedTable:
    """A row for each head and source, in that order, with its best tokens' ids and scores.

    A head is its number in the model's order, as in the explorer's scripts. The tokens' text,
    which is most of the cost of reading a table, is never read.
    """

    def __init__(self, run: Run, name: str, **equal_to: list[int]) -> None:
        """`equal_to` picks part of the table. Every source in it has the same ranks."""
        has_heads = name != "tables/bigram"
        columns = ["source_id", "rank", "token_id", "score"]
        if has_heads:
            columns += ["layer", "head"]
        if equal_to:
            table = run.rows(name, columns, **equal_to)
        else:
            table = read_table(run.data / f"{name}.parquet", columns=columns)
        heads = np.full(len(table), NO_HEAD)
        if has_heads:
            heads = table["layer"].to_numpy() * run.arch.n_heads + table["head"].to_numpy()
        sources = table["source_id"].to_numpy()
        ranks = table["rank"].to_numpy()

        self._vocab = run.arch.vocab
        keys = self._key(heads, sources)
        n_ranks = ranks.max(initial=1)
        by_row_and_rank = np.argsort(keys * n_ranks + ranks, kind="stable").reshape(-1, n_ranks)
        row_starts = by_row_and_rank[:, 0]
        self.heads: NDArray[np.int64] = heads[row_starts]
        self.sources: NDArray[np.int64] = sources[row_starts]
        self._keys = keys[row_starts]
        self._ids = table["token_id"].to_numpy()[by_row_and_rank]
        self._scores = table["score"].to_numpy()[by_row_and_rank]

    def _key(self, heads: int | NDArray[np.int64], sources: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray(heads, np.int64) * self._vocab + sources

    def rows_of(self, head: int, sources: list[int]) -> NDArray[np.intp]:
        """Where one head's rows for these sources are. The table must have them all."""
        return np.searchsorted(self._keys, self._key(head, np.array(sources, np.int64)))

    def entries(self, rows: NDArray[np.intp], digits: int) -> list[tuple[list[int], object]]:
        """For each of these rows, its tokens' ids and their scores."""
        ids = self._ids[rows].tolist()
        scores = rounded(self._scores[rows], digits)
        return list(zip(ids, scores, strict=True))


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


def _shard(qk: RankedTable, ov: RankedTable, number: int) -> list[list[object]]:
    """For each of its tokens, a list of: a head's number, its QK entries and its OV entries."""
    rows = np.flatnonzero(ov.sources // SHARD_TOKENS == number)  # both tables have the same rows
    places = (ov.sources[rows] % SHARD_TOKENS).tolist()
    contents = zip(
        ov.heads[rows].tolist(),
        qk.entries(rows, SHARD_DIGITS),
        ov.entries(rows, SHARD_DIGITS),
        strict=True,
    )
    shard: list[list[object]] = [[] for _ in range(SHARD_TOKENS)]
    for place, content in zip(places, contents, strict=True):
        shard[place].append(content)
    return shard


def write_shards(run: Run) -> None:
    qk = RankedTable(run, "tokens/qk")
    ov = RankedTable(run, "tokens/ov")
    for number in range(math.ceil(run.arch.vocab / SHARD_TOKENS)):
        name = f"tokens-{number}"
        write_bytes(run.data / SHARDS / f"{name}.js", script(name, _shard(qk, ov, number)))
