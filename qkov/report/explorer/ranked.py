"""A top-k table as arrays, from which the explorer's files pick the rows that they hold."""

import numpy as np
from numpy.typing import NDArray

from qkov.report.explorer.values import rounded
from qkov.store.parquet import read_table
from qkov.store.run import Run

NO_HEAD = 0  # stands for the head in the bigram table, which has none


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
