"""Table rows that came and went. A row is its tokens' text, whatever their ids.

Both runs' tokens get one numbering. A large table is then read and matched a head, and a range of
sources, at a time, whatever its row groups.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from numpy.typing import NDArray

from qkov.circuits.components import Head
from qkov.commands.comparing.snapshot import Snapshot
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
MOST_ROWS = 1_000_000  # held at once, for each run
EXAMPLES = 5
RELATIVE_ROUNDING = 1e-3  # a score that moves by no more than these two is the same
ABSOLUTE_ROUNDING = 1e-4
TITLES = {
    "tables/qk": "QK",
    "tables/ov": "OV",
    "tables/skip_trigrams": "Skip-trigrams",
    "examples/qk": "QK examples",
    "examples/ov": "OV examples",
    "tables/bigram": "Bigrams",
}
WITHOUT_HEADS = "tables/bigram"


class Piece(NamedTuple):
    """Some rows of a table, in the order of their keys."""

    keys: Ids  # a row's tokens as one number, in which each token's shared id is a digit
    scores: NDArray[np.float32]


class UnmatchedRow(NamedTuple):
    """A row that only one of the runs has."""

    score: float
    head: str
    tokens: list[str]


class Pieces:
    """`shared_ids` maps this run's token ids to ids that mean the same text in both runs.

    The head is None for a table that has none.
    """

    def __init__(self, path: Path, shared_ids: Ids, labels: list[str]) -> None:
        self.path = path
        self.shared_ids = shared_ids
        self.labels = labels  # by shared id
        (self.file,) = ds.dataset(path, format="parquet").get_fragments()
        self.file.ensure_complete_metadata()  # or every scan would read the footer again
        self.id_columns = [name for name in ID_COLUMNS if name in self.file.physical_schema.names]
        self.key_shape = (len(labels),) * len(self.id_columns)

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
        counts = np.zeros(len(self.labels), np.int64)
        for batch in self._batches(head, ["source_id"]):
            counts += np.bincount(self._shared(batch, "source_id"), minlength=len(self.labels))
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

    def examples(self, piece: Piece, head: str) -> list[UnmatchedRow]:
        """The piece's strongest rows, as text."""
        rows = []
        for place in np.argsort(-piece.scores, kind="stable")[:EXAMPLES]:
            tokens = np.unravel_index(piece.keys[place], self.key_shape)  # the source first
            labels = [self.labels[token] for token in tokens]
            rows.append(UnmatchedRow(float(piece.scores[place]), head, labels))
        return rows


@dataclass(frozen=True)
class Tally:
    kept: int = 0
    came: int = 0
    went: int = 0
    rescored: int = 0  # of those kept

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            kept=self.kept + other.kept,
            came=self.came + other.came,
            went=self.went + other.went,
            rescored=self.rescored + other.rescored,
        )

    @property
    def turnover(self) -> float:
        """The share of all rows that are in only one run."""
        return (self.came + self.went) / max(1, self.kept + self.came + self.went)


@dataclass
class RowChanges:
    title: str
    heads: dict[str, Tally] = field(default_factory=dict)  # by name, or "" for no head
    came: list[UnmatchedRow] = field(default_factory=list)  # the strongest few
    went: list[UnmatchedRow] = field(default_factory=list)

    @property
    def total(self) -> Tally:
        return sum(self.heads.values(), start=Tally())

    @property
    def changed(self) -> bool:
        return bool(self.total.turnover or self.total.rescored)

    @property
    def moved_heads(self) -> list[tuple[str, Tally]]:
        """The heads in which rows came or went, the largest share first."""
        names = [name for name, tally in self.heads.items() if name and tally.turnover]
        names.sort(key=lambda name: self.heads[name].turnover, reverse=True)
        return [(name, self.heads[name]) for name in names]


class SharedTokens:
    """One numbering for the tokens of two vocabularies."""

    def __init__(self, a: Snapshot, b: Snapshot) -> None:
        labels_a = a.table("factor/vocabulary")["token"].tolist()
        labels_b = b.table("factor/vocabulary")["token"].tolist()
        self.labels: list[str] = list(dict.fromkeys(labels_a + labels_b))
        shared_id = {label: number for number, label in enumerate(self.labels)}
        self.of_a = np.array([shared_id[label] for label in labels_a], np.int64)
        self.of_b = np.array([shared_id[label] for label in labels_b], np.int64)

    @property
    def common(self) -> int:
        """How many tokens are in both."""
        return len(self.of_a) + len(self.of_b) - len(self.labels)

    @property
    def same(self) -> bool:
        return self.common == len(self.labels)


def _source_ranges(table_a: Pieces, table_b: Pieces, head: Head | None) -> list[range]:
    """The fewest ranges of sources with MOST_ROWS at most. A source's rows are never parted."""
    counts = np.maximum(table_a.counts(head), table_b.counts(head))
    rows_before = np.append(0, counts.cumsum())  # each source, and the end
    ranges = []
    start = 0
    while start < len(counts):
        last_that_fits = np.searchsorted(rows_before, rows_before[start] + MOST_ROWS, "right") - 1
        stop = max(int(last_that_fits), start + 1)
        ranges.append(range(start, stop))
        start = stop
    return ranges


def _match(old: Piece, new: Piece) -> tuple[Tally, Piece, Piece]:
    """The counts, the rows that came, and those that went."""
    stays = np.isin(old.keys, new.keys, assume_unique=True, kind="sort")
    was_there = np.isin(new.keys, old.keys, assume_unique=True, kind="sort")
    # Both pieces are sorted by key, so the rows that they share line up.
    is_steady = np.isclose(
        old.scores[stays],
        new.scores[was_there],
        rtol=RELATIVE_ROUNDING,
        atol=ABSOLUTE_ROUNDING,
        equal_nan=True,
    )
    came = Piece(new.keys[~was_there], new.scores[~was_there])
    went = Piece(old.keys[~stays], old.scores[~stays])
    tally = Tally(
        kept=len(is_steady),
        came=len(came.keys),
        went=len(went.keys),
        rescored=int((~is_steady).sum()),
    )
    return tally, came, went


def _strongest(rows: list[UnmatchedRow]) -> list[UnmatchedRow]:
    return sorted(rows, key=lambda row: row.score, reverse=True)[:EXAMPLES]


def compare_rows(a: Snapshot, b: Snapshot, table: str, tokens: SharedTokens) -> RowChanges:
    """How a table's rows changed. If the files are the same, neither is read and no head listed."""
    changes = RowChanges(TITLES[table])
    file = f"{table}.parquet"
    if a.same_file(b, file):
        return changes
    table_a = Pieces(a.files[file], tokens.of_a, tokens.labels)
    table_b = Pieces(b.files[file], tokens.of_b, tokens.labels)
    heads: list[Head | None] = [None] if table == WITHOUT_HEADS else [*a.arch.heads()]
    for head in heads:
        name = str(head) if head else ""
        changes.heads[name] = Tally()
        for sources in _source_ranges(table_a, table_b, head):
            tally, came, went = _match(table_a.read(head, sources), table_b.read(head, sources))
            changes.heads[name] += tally
            changes.came = _strongest(changes.came + table_b.examples(came, name))
            changes.went = _strongest(changes.went + table_a.examples(went, name))
    return changes
