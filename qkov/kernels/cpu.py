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

from qkov.kernels import keys, screen
from qkov.kernels.machine import BYTE_PRODUCTS, COLUMN_REACH, HEIGHT, WIDTH
from qkov.kernels.scans import Floats, Ints, count_better, keep_best, keep_best_screened

Word = TypeVar("Word", np.float32, np.int32)

_SHARE_ROWS = 512
_FIRST_SPAN = 16 * WIDTH
_SCREEN_ROWS, _SCREEN_COLUMNS_PER_K, _SCREEN_DEPTH = 384, 1500, 16
_COLUMNS_PER_RESCORE = 50  # a row that needs more scores than this allows is faster in float32


def top_k(rows: Tensor, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """See `qkov.kernels.topk.top_k`, which checks the arguments."""
    left, right = rows.numpy(), columns.numpy()
    order = np.arange(len(right), dtype=np.int64)
    scores, ids = np.empty((len(left), k), np.float32), np.empty((len(left), k), np.int64)
    pending = np.ones(len(left), np.bool_)

    def keep(share: Ints, heaps: Ints) -> None:
        best = np.sort(heaps.reshape(-1, k)[: len(share)])[:, ::-1]
        scores[share], ids[share] = keys.decode(best)

    def scan_bytes(coded_rows: screen.Rows, coded: screen.Columns, share: Ints) -> None:
        padded = _padded(share)
        panels, tile = _panels(coded_rows.codes[padded]), _aligned(WIDTH, HEIGHT)
        budgets = np.full(padded.shape, len(right) // _COLUMNS_PER_RESCORE, np.int64)
        budgets.flat[len(share) :] = 0
        heaps = np.full((*padded.shape, k), keys.EMPTY, np.int64)
        keep_best_screened(panels, coded_rows, coded, left, right, padded, budgets, heaps, tile)
        keep(share, heaps)
        pending[share] = budgets.flat[: len(share)] == 0

    def scan_floats(share: Ints) -> None:
        panels = _panels(left[_padded(share)])
        floors = np.full((len(panels), HEIGHT), -np.inf, np.float32)
        floors.flat[len(share) :] = np.inf
        heaps = np.full((len(panels), HEIGHT, k), keys.EMPTY, np.int64)
        keep_best(panels, right, order, floors, heaps, _aligned(WIDTH, HEIGHT))
        keep(share, heaps)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        if screen_pays(len(left), len(right), left.shape[1], k):
            coded = screen.quantise(left, right, COLUMN_REACH)
            _share_out(pool, partial(scan_bytes, *coded), np.arange(len(left)))
        _share_out(pool, scan_floats, np.flatnonzero(pending))
    return torch.from_numpy(scores), torch.from_numpy(ids)


def screen_pays(n: int, m: int, d: int, k: int) -> bool:
    """Many rows must share the cost of rounding the columns, and few columns be worth a score."""
    return (
        BYTE_PRODUCTS is not None
        and n >= _SCREEN_ROWS * torch.get_num_threads()
        and m >= _SCREEN_COLUMNS_PER_K * k
        and _SCREEN_DEPTH <= d <= screen.MOST_DEPTH
    )


def self_rank(rows: Tensor, columns: Tensor, own: Tensor, k: int) -> Tensor:
    """See `qkov.kernels.selfrank.self_rank`, which checks the arguments.

    Long columns go first, as the likeliest to win. After each span of columns the rows that have
    reached k are dropped, and the rest are packed into full panels again. Once few drop out, the
    rest are likely to need every column, and a screened `top_k` crosses those faster.
    """
    left, right, own_ids = rows.numpy(), columns.numpy(), own.numpy()
    order = np.argsort(-torch.linalg.vector_norm(columns, dim=1).numpy())
    ranks = np.zeros(len(left), np.int64)

    def scan(span: Ints, share: Ints) -> None:
        padded = _padded(share)
        counts = np.zeros(padded.shape, np.int64)
        panels = _panels(left[padded])
        count_better(panels, right, span, own_ids[padded], counts, _aligned(WIDTH, HEIGHT))
        ranks[share] += counts.ravel()[: len(share)]

    m, d = right.shape
    active = np.arange(len(left))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for span in _doubling_spans(order):
            _share_out(pool, partial(scan, span), active)
            before, active = len(active), np.flatnonzero(ranks < k)
            midway = m / 64 <= len(span) <= m / 8
            if midway and len(active) > 0.8 * before and screen_pays(len(active), m, d, k):
                is_own = top_k(rows[active], columns, k)[1].numpy() == own_ids[active, None]
                ranks[active] = np.where(is_own.any(1), is_own.argmax(1), k)
                break
    return torch.from_numpy(np.minimum(ranks, k))


def _doubling_spans(ids: Ints) -> Iterator[Ints]:
    start, stop = 0, _FIRST_SPAN
    while start < len(ids):
        yield ids[start:stop]
        start, stop = stop, 2 * stop


def _share_out(pool: ThreadPoolExecutor, scan: Callable[[Ints], None], rows: Ints) -> None:
    """Scan the rows in near-equal shares of whole panels, the same number for each thread."""
    threads = torch.get_num_threads()
    n_panels = math.ceil(len(rows) / HEIGHT)
    n_shares = min(n_panels, threads * math.ceil(len(rows) / (threads * _SHARE_ROWS)))
    edges = [HEIGHT * (n_panels * i // n_shares) for i in range(n_shares)] + [len(rows)]
    list(pool.map(scan, (rows[start:stop] for start, stop in pairwise(edges))))


def _padded(share: Ints) -> Ints:
    """Row numbers as [p, HEIGHT], with the last one repeated to fill its panel."""
    return share.take(np.arange(len(share) + -len(share) % HEIGHT), mode="clip").reshape(-1, HEIGHT)


def _panels(rows: NDArray[Word]) -> NDArray[Word]:
    """[p, HEIGHT, d] turned to [p, d, HEIGHT], so that one vector load spans many rows."""
    panels = _aligned(len(rows), rows.shape[2], HEIGHT).view(rows.dtype)
    panels[:] = rows.transpose(0, 2, 1)
    return panels


def _aligned(*shape: int) -> Floats:
    """An empty array that starts on a cache line, which torch promises and numpy does not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
