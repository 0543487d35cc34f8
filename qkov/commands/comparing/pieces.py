"""Reading a large table a head, and a range of sources, at a time, whatever its row groups."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from numpy.typing import NDArray

from qkov.circuits.components import Head
from qkov.store.parquet import read_origin
from qkov.store.stored import reading

Ids = NDArray[np.int64]
ID_COLUMNS = ("source_id", "token_id", "dest_id", "out_id")
EVERY_ROW = ds.scalar(True)
NO_READAHEAD = {  # or pyarrow would hold far more than the piece in memory
    "batch_readahead": 0,
    "use_threads": False,
    "fragment_scan_options": ds.ParquetFragmentScanOptions(
        pre_buffer=False, use_buffered_stream=True
    ),
}


class Piece(NamedTuple):
    """Some rows of a table, in the order of their keys."""

    keys: Ids  # a row's tokens as one number, in which each token's shared id is a digit
    scores: NDArray[np.float32]


class Pieces:
    """`shared_ids` maps this run's token ids to ids that mean the same text in both runs.

    The head is None for a table that has none.
    """

    def __init__(self, path: Path, shared_ids: Ids, n_shared: int) -> None:
        read_origin(path)  # refuses a newer format
        self.path = path
        self.shared_ids = shared_ids
        self.n_shared = n_shared
        (self.file,) = ds.dataset(path, format="parquet").get_fragments()
        self.file.ensure_complete_metadata()  # or every scan would read the footer again
        self.id_columns = [name for name in ID_COLUMNS if name in self.file.physical_schema.names]
        self.key_shape = (n_shared,) * len(self.id_columns)

    def _batches(
        self, head: Head | None, columns: list[str], wanted: ds.Expression = EVERY_ROW
    ) -> Iterable[pa.RecordBatch]:
        if head is not None:
            wanted &= (ds.field("layer") == head.layer) & (ds.field("head") == head.head)
        with reading(self.path):
            yield from self.file.to_batches(columns=columns, filter=wanted, **NO_READAHEAD)

    def _shared(self, batch: pa.RecordBatch, column: str) -> Ids:
        ids: Ids = self.shared_ids[batch[column].to_numpy()]
        return ids

    def counts(self, head: Head | None) -> Ids:
        """The head's number of rows for each source."""
        counts = np.zeros(self.n_shared, np.int64)
        for batch in self._batches(head, ["source_id"]):
            counts += np.bincount(self._shared(batch, "source_id"), minlength=self.n_shared)
        return counts

    def read(self, head: Head | None, sources: range) -> Piece:
        """The head's rows for a range of shared ids."""
        in_range = (self.shared_ids >= sources.start) & (self.shared_ids < sources.stop)
        wanted = EVERY_ROW
        if not in_range.all():
            wanted = ds.field("source_id").isin(np.flatnonzero(in_range))
        keys = [np.empty(0, np.int64)]
        scores = [np.empty(0, np.float32)]
        for batch in self._batches(head, [*self.id_columns, "score"], wanted):
            digits = [self._shared(batch, column) for column in self.id_columns]
            keys.append(np.asarray(np.ravel_multi_index(digits, self.key_shape), np.int64))
            scores.append(batch["score"].to_numpy(zero_copy_only=False))
        sorted_keys, order = np.unique(np.concatenate(keys), return_index=True)
        return Piece(sorted_keys, np.concatenate(scores)[order])

    def tokens_of(self, key: int) -> list[int]:
        """The shared ids that make up a row's key, the source first."""
        return [int(digit) for digit in np.unravel_index(key, self.key_shape)]
