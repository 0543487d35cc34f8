"""Table rows that came and went. A row is its tokens' text, whatever their ids."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qkov.circuits.components import Head
from qkov.commands.comparing.pieces import Ids, Pieces
from qkov.commands.comparing.snapshot import Snapshot

MOST_ROWS = 1_000_000  # held at once, for each run
EXAMPLES = 5
TITLES = {
    "tables/qk": "QK",
    "tables/ov": "OV",
    "tables/skip_trigrams": "Skip-trigrams",
    "examples/qk": "QK examples",
    "examples/ov": "OV examples",
    "tables/bigram": "Bigrams",
}
WITHOUT_HEADS = "tables/bigram"


class Row(NamedTuple):
    score: float
    head: str
    tokens: list[str]


@dataclass
class Tally:
    kept: int = 0
    came: int = 0
    went: int = 0
    rescored: int = 0  # of those kept

    @property
    def turnover(self) -> float:
        return (self.came + self.went) / max(1, self.kept + self.came + self.went)


@dataclass
class RowChanges:
    title: str
    heads: dict[str, Tally] = field(default_factory=dict)
    came: list[Row] = field(default_factory=list)  # the strongest few
    went: list[Row] = field(default_factory=list)

    @property
    def total(self) -> Tally:
        return Tally(*map(sum, zip(*(vars(t).values() for t in self.heads.values()), strict=True)))

    @property
    def changed(self) -> bool:
        return bool(self.total.turnover or self.total.rescored)

    @property
    def moved_heads(self) -> list[tuple[str, Tally]]:
        """Those in which rows came or went, the largest share first."""
        heads = [(name, tally) for name, tally in self.heads.items() if name and tally.turnover]
        return sorted(heads, key=lambda pair: -pair[1].turnover)


class SharedTokens:
    """One numbering for the tokens of two vocabularies."""

    def __init__(self, a: Snapshot, b: Snapshot) -> None:
        x, y = (run.table("factor/vocabulary")["token"].tolist() for run in (a, b))
        self.labels: list[str] = list(dict.fromkeys([*x, *y]))
        number = {text: n for n, text in enumerate(self.labels)}
        self.ids = [np.array([number[text] for text in one], np.int64) for one in (x, y)]
        self.sizes = len(x), len(y)
        self.common = len(x) + len(y) - len(self.labels)

    @property
    def same(self) -> bool:
        return self.common == len(self.labels)


def _strongest(
    keys: Ids, scores: NDArray[np.float32], head: str, shape: tuple[int, ...], labels: list[str]
) -> list[Row]:
    return [
        Row(float(scores[n]), head, [labels[i] for i in np.unravel_index(keys[n], shape)])
        for n in np.argsort(-scores, kind="stable")[:EXAMPLES]
    ]


def _source_ranges(x: Pieces, y: Pieces, head: dict[str, int]) -> list[range]:
    """As few as keep each within MOST_ROWS. A source's rows are never parted."""
    totals = np.append(0, np.maximum(x.counts(head), y.counts(head)).cumsum())
    starts = [0]
    while starts[-1] < x.size:
        stop = np.searchsorted(totals, totals[starts[-1]] + MOST_ROWS, side="right") - 1
        starts.append(max(int(stop), starts[-1] + 1))
    return [range(start, stop) for start, stop in pairwise(starts)]


def compare_rows(a: Snapshot, b: Snapshot, name: str, tokens: SharedTokens) -> RowChanges:
    """With no heads in the result if the files are the same, in which case neither is read."""
    found, file, labels = RowChanges(TITLES[name]), f"{name}.parquet", tokens.labels
    if a.same_file(b, file):
        return found
    x, y = (
        Pieces(run.files[file], ids, len(labels))
        for run, ids in zip((a, b), tokens.ids, strict=True)
    )
    heads: list[Head | None] = [None] if name == WITHOUT_HEADS else [*a.arch.heads()]
    for head in heads:
        place, label = (head._asdict(), str(head)) if head else ({}, "")
        tally = found.heads[label] = Tally()
        for sources in _source_ranges(x, y, place):
            (old, before), (new, after) = x.read(place, sources), y.read(place, sources)
            went = np.isin(old, new, assume_unique=True, invert=True, kind="sort")
            came = np.isin(new, old, assume_unique=True, invert=True, kind="sort")
            steady = np.isclose(before[~went], after[~came], 1e-3, 1e-4, equal_nan=True)
            tally.kept += len(steady)
            tally.rescored += int((~steady).sum())
            tally.came += int(came.sum())
            tally.went += int(went.sum())
            found.came += _strongest(new[came], after[came], label, x.shape, labels)
            found.went += _strongest(old[went], before[went], label, x.shape, labels)
            for rows in (found.came, found.went):
                rows[:] = sorted(rows, key=lambda row: -row.score)[:EXAMPLES]
    return found
