"""The CPU path: share the rows among threads, and lay each share out for the compiled scans."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qkov.kernels import screen
from qkov.kernels.machine import BYTE_PRODUCTS, COLUMN_REACH, HEIGHT, WIDTH
from qkov.kernels.scans import EMPTY, Ints, count_better, decode, keep_best, keep_best_screened
from qkov.kernels.screen import Floats

Word = TypeVar("Word", np.float32, np.int32)

_SHARE_ROWS = 512  # the most that a thread takes at a time
_FIRST_SPAN = 16 * WIDTH  # columns, before `self_rank` first drops rows
# The least work for which the 8-bit screen pays.
_SCREEN_ROWS_PER_THREAD = 384
_SCREEN_COLUMNS_PER_K = 1500
_SCREEN_DEPTH = 16
_SHALLOW = 384  # a deeper product is rounded more, so more of its columns have to be scored again
_COLUMNS_PER_RESCORE = 50  # a row that needs more scores than this allows is faster in float32
# `self_rank` turns to the screen after a span that has such a share of the columns, if it has left
# more than this share of its rows.
_LEAST_TELLING_SPAN = 1 / 64
_MOST_WASTED_SPAN = 1 / 8
_STUBBORN_ROWS = 0.8


def top_k(rows: Tensor, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """See `qkov.kernels.topk.top_k`, which checks the arguments."""
    left = rows.numpy()
    right = columns.numpy()
    column_ids = np.arange(len(right), dtype=np.int64)
    scores = np.empty((len(left), k), np.float32)
    ids = np.empty((len(left), k), np.int64)
    is_pending = np.ones(len(left), np.bool_)

    def keep(share: Ints, heaps: Ints) -> None:
        without_padding = heaps.reshape(-1, k)[: len(share)]
        best_first = np.flip(np.sort(without_padding), axis=1)
        scores[share], ids[share] = decode(best_first)

    def scan_bytes(coded_rows: screen.Rows, coded: screen.Columns, share: Ints) -> None:
        padded = _padded(share)
        panels = _panels(coded_rows.codes[padded])
        budgets = np.full(padded.shape, len(right) // _COLUMNS_PER_RESCORE, np.int64)
        budgets.flat[len(share) :] = 0  # the padding
        floors = np.where(budgets > 0, np.float32(-np.inf), np.float32(np.nan))
        heaps = np.full((*padded.shape, k), EMPTY, np.int64)
        keep_best_screened(
            panels, coded_rows, coded, left, right, padded, budgets, floors, heaps, _tile()
        )
        keep(share, heaps)
        is_pending[share] = budgets.flat[: len(share)] == 0

    def scan_floats(share: Ints) -> None:
        padded = _padded(share)
        floors = np.full(padded.shape, -np.inf, np.float32)
        floors.flat[len(share) :] = np.inf  # the padding
        heaps = np.full((*padded.shape, k), EMPTY, np.int64)
        keep_best(_panels(left[padded]), right, column_ids, floors, heaps, _tile())
        keep(share, heaps)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        if screen_pays(len(left), len(right), left.shape[1], k):
            coded_rows, coded = screen.quantise(left, right, COLUMN_REACH)
            _share_out(pool, partial(scan_bytes, coded_rows, coded), np.arange(len(left)))
        _share_out(pool, scan_floats, np.flatnonzero(is_pending))
    return torch.from_numpy(scores), torch.from_numpy(ids)


def screen_pays(n_rows: int, n_columns: int, depth: int, k: int) -> bool:
    """Many rows must share the cost of rounding the columns, and few columns be worth a score."""
    return (
        BYTE_PRODUCTS is not None
        and n_rows >= _SCREEN_ROWS_PER_THREAD * torch.get_num_threads()
        and n_columns >= _SCREEN_COLUMNS_PER_K * k * max(1, depth / _SHALLOW)
        and _SCREEN_DEPTH <= depth <= screen.MOST_DEPTH
    )


def self_rank(rows: Tensor, columns: Tensor, own: Tensor, k: int) -> Tensor:
    """See `qkov.kernels.topk.self_rank`, which checks the arguments.

    Long columns go first, as the likeliest to win. After each span of columns the rows that have
    reached k are dropped, and the rest are packed into full panels again. Once few drop out, the
    rest are likely to need every column, and a screened `top_k` crosses those faster.
    """
    left = rows.numpy()
    right = columns.numpy()
    own_ids = own.numpy()
    n_columns, depth = right.shape
    longest_first = np.argsort(-torch.linalg.vector_norm(columns, dim=1).numpy())
    ranks = np.zeros(len(left), np.int64)

    def scan(span: Ints, share: Ints) -> None:
        padded = _padded(share)
        panels = _panels(left[padded])
        floors = np.full(padded.shape, -np.inf, np.float32)
        own_scores = np.empty(padded.shape, np.float32)
        counts = np.zeros(padded.shape, np.int64)
        count_better(panels, right, span, own_ids[padded], floors, own_scores, counts, _tile())
        ranks[share] += counts.ravel()[: len(share)]

    active = np.arange(len(left))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for span in _doubling_spans(longest_first):
            _share_out(pool, partial(scan, span), active)
            n_scanned = len(active)
            active = np.flatnonzero(ranks < k)
            is_midway = _LEAST_TELLING_SPAN <= len(span) / n_columns <= _MOST_WASTED_SPAN
            few_dropped = len(active) > _STUBBORN_ROWS * n_scanned
            if is_midway and few_dropped and screen_pays(len(active), n_columns, depth, k):
                _, best_ids = top_k(rows[active], columns, k)
                is_own = best_ids.numpy() == own_ids[active, None]
                ranks[active] = np.where(is_own.any(axis=1), is_own.argmax(axis=1), k)
                break
    return torch.from_numpy(np.minimum(ranks, k))


def _doubling_spans(ids: Ints) -> Iterator[Ints]:
    start = 0
    stop = _FIRST_SPAN
    while start < len(ids):
        yield ids[start:stop]
        start = stop
        stop *= 2


def _share_out(pool: ThreadPoolExecutor, scan: Callable[[Ints], None], rows: Ints) -> None:
    """Scan the rows in near-equal shares of whole panels, the same number for each thread."""
    threads = torch.get_num_threads()
    n_panels = math.ceil(len(rows) / HEIGHT)
    shares_per_thread = math.ceil(len(rows) / (threads * _SHARE_ROWS))
    n_shares = min(n_panels, threads * shares_per_thread)
    starts = [HEIGHT * (n_panels * share // n_shares) for share in range(n_shares)]
    shares = [rows[start:stop] for start, stop in pairwise([*starts, len(rows)])]
    list(pool.map(scan, shares))  # which waits for them, and raises their errors


def _padded(share: Ints) -> Ints:
    """Row numbers as [p, HEIGHT], with the last one repeated to fill its panel."""
    n_panels = math.ceil(len(share) / HEIGHT)
    return share.take(np.arange(n_panels * HEIGHT), mode="clip").reshape(n_panels, HEIGHT)


def _panels(rows: NDArray[Word]) -> NDArray[Word]:
    """[p, HEIGHT, d] turned to [p, d, HEIGHT], so that one vector load spans many rows."""
    n_panels, _, depth = rows.shape
    panels = _aligned(n_panels, depth, HEIGHT).view(rows.dtype)
    panels[:] = rows.transpose(0, 2, 1)
    return panels


def _tile() -> Floats:
    """Room for the micro-kernel's scores."""
    return _aligned(WIDTH, HEIGHT)


def _aligned(*shape: int) -> Floats:
    """An empty array that starts on a cache line, which torch promises and numpy does not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
