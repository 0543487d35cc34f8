"""One pass over a corpus in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from qkov.circuits.vocabulary import Vocabulary
from qkov.inputs.documents import read_blocks
from qkov.measures.corpus import Ids, most_frequent
from qkov.runtime.errors import QkovError

COMMON = 100  # the tokens whose followers are counted
OPENING_TOKENS = 1_000_000  # which tokens are common is settled on this many


@dataclass(frozen=True)
class Scan:
    counts: Ids
    windows: list[list[int]]  # evenly spread over the text, without BOS
    common: Ids
    followers: Ids  # [common, vocab]


def _token_batches(files: list[Path], vocabulary: Vocabulary, column: str | None) -> Iterator[Ids]:
    for file in files:
        blocks = read_blocks(file, column)
        while batch := list(islice(blocks, 16)):
            encoded = vocabulary.tokenizer.encode_batch_fast(batch, add_special_tokens=False)
            yield np.concatenate([np.array(one.ids, np.int64) for one in encoded])


def _common_tokens(files: list[Path], vocabulary: Vocabulary, column: str | None) -> Ids:
    counts = np.zeros(vocabulary.size, np.int64)
    for ids in _token_batches(files, vocabulary, column):
        counts += np.bincount(ids, minlength=vocabulary.size)
        if counts.sum() >= OPENING_TOKENS:
            break
    return most_frequent(counts, COMMON)


def scan(
    files: list[Path],
    vocabulary: Vocabulary,
    length: int,
    most_windows: int,
    column: str | None = None,
) -> Scan:
    common = _common_tokens(files, vocabulary, column)
    row_of = np.full(vocabulary.size, -1)
    row_of[common] = np.arange(len(common))
    counts = np.zeros(vocabulary.size, np.int64)
    followers = np.zeros((len(common), vocabulary.size), np.int64)
    windows: list[list[int]] = []
    rest, seen, stride = np.zeros(0, np.int64), 0, 1
    for ids in _token_batches(files, vocabulary, column):
        counts += np.bincount(ids, minlength=vocabulary.size)
        rows = row_of[ids[:-1]]
        np.add.at(followers, (rows[rows >= 0], ids[1:][rows >= 0]), 1)
        ids = np.concatenate([rest, ids])
        whole = len(ids) // length * length
        rest = ids[whole:]
        for window in ids[:whole].reshape(-1, length):
            if seen % stride == 0:
                windows.append(window.tolist())
            seen += 1
            if len(windows) > 2 * most_windows:  # the length is not known, so thin out on the way
                windows, stride = windows[::2], 2 * stride
    if not windows and len(rest) < 4:
        raise QkovError(f"params.yaml: corpus.path has only {len(rest)} tokens. Give more text.")
    windows = windows or [rest.tolist()]
    kept = np.linspace(0, len(windows) - 1, min(most_windows, len(windows))).round().astype(int)
    return Scan(counts, [windows[n] for n in kept], common, followers)
