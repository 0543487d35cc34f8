"""Reading a large table a head, and a range of sources, at a time."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qkov.core.parquet import read_origin

Ids = NDArray[np.int64]
ID_COLUMNS = ("source_id", "token_id", "dest_id", "out_id")


class Pieces:
    """`shared` maps this run's token ids to ids that mean the same text in both runs."""

    def __init__(self, path: Path, shared: Ids, size: int) -> None:
        read_origin(path)  # refuses a newer format
        self.file, self.shared, self.size = pq.ParquetFile(path), shared, size
        names = self.file.schema_arrow.names
        self.ids = [name for name in ID_COLUMNS if name in names]
        groups = map(self.file.metadata.row_group, range(self.file.num_row_groups))
        self.groups = [
            (n, group.num_rows, {name: _span(group.column(i)) for i, name in enumerate(names)})
            for n, group in enumerate(groups)
            if group.num_rows
        ]

    def _holding(self, head: dict[str, int]) -> list[tuple[int, int, dict[str, Any]]]:
        return [
            (n, rows, spans)
            for n, rows, spans in self.groups
            if all(spans[name][0] <= value <= spans[name][1] for name, value in head.items())
        ]

    def most_rows(self, head: dict[str, int]) -> int:
        return sum(rows for _, rows, _ in self._holding(head))

    @property
    def k(self) -> int:
        return max((int(min(s["rank"][1], self.size)) for _, _, s in self.groups), default=1)

    def read(self, head: dict[str, int], sources: range) -> tuple[Ids, NDArray[np.float32]]:
        """Each row's tokens as one number in base `size`, and its score."""
        wanted = (self.shared >= sources.start) & (self.shared < sources.stop)
        keys, scores = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for n, _, spans in self._holding(head):
            first, last = spans["source_id"]
            if not wanted[first : last + 1].any():
                continue
            group = self.file.read_row_group(n, [*head, *self.ids, "score"], use_threads=False)
            keep = wanted[group["source_id"].to_numpy()]
            for name, value in head.items():
                keep &= group[name].to_numpy() == value
            digits = [self.shared[group[name].to_numpy()[keep]] for name in self.ids]
            keys.append(np.asarray(np.ravel_multi_index(digits, self.shape), np.int64))
            scores.append(group["score"].to_numpy()[keep])
        unique, where = np.unique(np.concatenate(keys), return_index=True)
        return unique, np.concatenate(scores)[where]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,) * len(self.ids)


def _span(column: Any) -> tuple[int, int]:
    known = column.statistics
    if column.physical_type == "INT32" and known is not None and known.has_min_max:
        return known.min, known.max
    return 0, np.iinfo(np.int32).max
