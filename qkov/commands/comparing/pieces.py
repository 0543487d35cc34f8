"""Reading a large table a head, and a range of sources, at a time, whatever its row groups."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from numpy.typing import NDArray

from qkov.store.parquet import read_origin
from qkov.store.stored import reading

Ids = NDArray[np.int64]
ID_COLUMNS = ("source_id", "token_id", "dest_id", "out_id")
EVERY_ROW = ds.scalar(True)
NO_READAHEAD = {
    "batch_readahead": 0,
    "use_threads": False,
    "fragment_scan_options": ds.ParquetFragmentScanOptions(
        pre_buffer=False, use_buffered_stream=True
    ),
}


class Pieces:
    """`shared` maps this run's token ids to ids that mean the same text in both runs."""

    def __init__(self, path: Path, shared: Ids, size: int) -> None:
        read_origin(path)  # refuses a newer format
        (self.file,) = ds.dataset(path, format="parquet").get_fragments()
        self.file.ensure_complete_metadata()  # or every scan would read the footer again
        self.path, self.shared, self.size = path, shared, size
        self.ids = [name for name in ID_COLUMNS if name in self.file.physical_schema.names]
        self.shape = (size,) * len(self.ids)

    def _batches(
        self, head: dict[str, int], columns: list[str], wanted: ds.Expression = EVERY_ROW
    ) -> Iterable[pa.RecordBatch]:
        for name, value in head.items():
            wanted &= ds.field(name) == value
        with reading(self.path):
            yield from self.file.to_batches(columns=columns, filter=wanted, **NO_READAHEAD)

    def counts(self, head: dict[str, int]) -> Ids:
        """The head's number of rows for each source."""
        counts = np.zeros(self.size, np.int64)
        for batch in self._batches(head, ["source_id"]):
            counts += np.bincount(self.shared[batch["source_id"].to_numpy()], minlength=self.size)
        return counts

    def read(self, head: dict[str, int], sources: range) -> tuple[Ids, NDArray[np.float32]]:
        """Each row's tokens as one number in base `size`, and its score."""
        own = np.flatnonzero((self.shared >= sources.start) & (self.shared < sources.stop))
        wanted = EVERY_ROW if len(own) == len(self.shared) else ds.field("source_id").isin(own)
        keys, scores = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for batch in self._batches(head, [*self.ids, "score"], wanted):
            digits = [self.shared[batch[name].to_numpy()] for name in self.ids]
            keys.append(np.asarray(np.ravel_multi_index(digits, self.shape), np.int64))
            scores.append(batch["score"].to_numpy(zero_copy_only=False))
        unique, where = np.unique(np.concatenate(keys), return_index=True)
        return unique, np.concatenate(scores)[where]
