"""Reading a corpus of any size in bounded memory: its counts, and windows from all through it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from qkov.analyses.corpus.params import KEY
from qkov.circuits.vocabulary import Vocabulary
from qkov.inputs.documents import read_batches
from qkov.measures.corpus import Ids, evenly_spread, most_frequent
from qkov.runtime.errors import QkovError

COMMON = 100  # the tokens whose followers are counted
OPENING_TOKENS = 1_000_000  # which tokens are common is settled on this many
LEAST_TOKENS = 4


@dataclass(frozen=True)
class Scan:
    counts: Ids
    windows: list[list[int]]  # evenly spread over the text, without BOS
    common: Ids
    followers: Ids  # [common, vocab]


class WindowSample:
    """The text's length is not known beforehand, so the sample is thinned out as it grows."""

    def __init__(self, length: int, wanted: int) -> None:
        self.length = length
        self.wanted = wanted
        self.kept: list[list[int]] = []
        self.keep_every = 1
        self.n_seen = 0
        self.left_over: Ids = np.zeros(0, np.int64)

    def add(self, ids: Ids) -> None:
        ids = np.concatenate([self.left_over, ids])
        end = len(ids) // self.length * self.length
        self.left_over = ids[end:]
        for window in ids[:end].reshape(-1, self.length):
            if self.n_seen % self.keep_every == 0:
                self.kept.append(window.tolist())
            self.n_seen += 1
            if len(self.kept) > 2 * self.wanted:
                self.kept = self.kept[::2]
                self.keep_every *= 2

    def windows(self) -> list[list[int]]:
        """A text shorter than one window is a window of its own length."""
        if self.kept:
            return [self.kept[place] for place in evenly_spread(len(self.kept), self.wanted)]
        if len(self.left_over) < LEAST_TOKENS:
            raise QkovError(f"{KEY} has only {len(self.left_over)} tokens. Give more text.")
        return [self.left_over.tolist()]


def _token_batches(files: list[Path], vocabulary: Vocabulary, column: str | None) -> Iterator[Ids]:
    for batch in read_batches(files, column, KEY):
        encodings = vocabulary.tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        yield np.concatenate([np.array(encoding.ids, np.int64) for encoding in encodings])


def _opening(token_batches: Iterator[Ids]) -> list[Ids]:
    """The first batches, up to OPENING_TOKENS. The others stay in the iterator."""
    opening: list[Ids] = []
    n_tokens = 0
    for ids in token_batches:
        opening.append(ids)
        n_tokens += len(ids)
        if n_tokens >= OPENING_TOKENS:
            break
    return opening


def scan(
    files: list[Path],
    vocabulary: Vocabulary,
    length: int,
    most_windows: int,
    column: str | None = None,
) -> Scan:
    token_batches = _token_batches(files, vocabulary, column)
    opening = _opening(token_batches)
    opening_counts = np.zeros(vocabulary.size, np.int64)
    for ids in opening:
        opening_counts += np.bincount(ids, minlength=vocabulary.size)
    common = most_frequent(opening_counts, COMMON)
    row_of = np.full(vocabulary.size, -1)  # in `followers`
    row_of[common] = np.arange(len(common))

    counts = np.zeros(vocabulary.size, np.int64)
    followers = np.zeros((len(common), vocabulary.size), np.int64)
    sample = WindowSample(length, most_windows)
    for ids in chain(opening, token_batches):
        counts += np.bincount(ids, minlength=vocabulary.size)
        rows = row_of[ids[:-1]]
        is_common = rows >= 0
        np.add.at(followers, (rows[is_common], ids[1:][is_common]), 1)
        sample.add(ids)
    return Scan(counts, sample.windows(), common, followers)
