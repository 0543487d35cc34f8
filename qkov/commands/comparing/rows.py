"""Table rows that came and went. A row is its tokens' text, whatever their ids."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qkov.circuits.components import Head
from qkov.commands.comparing.pieces import Piece, Pieces
from qkov.commands.comparing.snapshot import Snapshot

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


class UnmatchedRow(NamedTuple):
    """A row that only one of the runs has."""

    score: float
    head: str
    tokens: list[str]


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


def _examples(piece: Piece, head: str, table: Pieces, tokens: SharedTokens) -> list[UnmatchedRow]:
    """The piece's strongest rows, as text."""
    rows = []
    for place in np.argsort(-piece.scores, kind="stable")[:EXAMPLES]:
        labels = [tokens.labels[token] for token in table.tokens_of(piece.keys[place])]
        rows.append(UnmatchedRow(float(piece.scores[place]), head, labels))
    return rows


def _strongest(rows: list[UnmatchedRow]) -> list[UnmatchedRow]:
    return sorted(rows, key=lambda row: row.score, reverse=True)[:EXAMPLES]


def compare_rows(a: Snapshot, b: Snapshot, table: str, tokens: SharedTokens) -> RowChanges:
    """How a table's rows changed. If the files are the same, neither is read and no head listed."""
    changes = RowChanges(TITLES[table])
    file = f"{table}.parquet"
    if a.same_file(b, file):
        return changes
    table_a = Pieces(a.files[file], tokens.of_a, len(tokens.labels))
    table_b = Pieces(b.files[file], tokens.of_b, len(tokens.labels))
    heads: list[Head | None] = [None] if table == WITHOUT_HEADS else [*a.arch.heads()]
    for head in heads:
        name = str(head) if head else ""
        changes.heads[name] = Tally()
        for sources in _source_ranges(table_a, table_b, head):
            tally, came, went = _match(table_a.read(head, sources), table_b.read(head, sources))
            changes.heads[name] += tally
            changes.came = _strongest(changes.came + _examples(came, name, table_b, tokens))
            changes.went = _strongest(changes.went + _examples(went, name, table_a, tokens))
    return changes
