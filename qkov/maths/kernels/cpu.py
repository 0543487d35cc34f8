"""The CPU path: share the rows among threads, and lay each share out for the compiled scans."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from qkov.maths.kernels import keys
from qkov.maths.kernels.machine import HEIGHT, WIDTH
from qkov.maths.kernels.scans import Floats, Ints, count_better, keep_best

_SHARE_ROWS = 512
_FIRST_SPAN = 16 * WIDTH


def top_k(rows: Tensor, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """See `qkov.maths.topk.top_k`, which checks the arguments."""
    left, right = rows.numpy(), columns.numpy()
    order = np.arange(len(right), dtype=np.int64)
    scores, ids = np.empty((len(left), k), np.float32), np.empty((len(left), k), np.int64)

    def scan(share: Ints) -> None:
        panels = _panels(left[_padded(share)])
        floors = np.full((len(panels), HEIGHT), -np.inf, np.float32)
        floors.flat[len(share) :] = np.inf
        heaps = np.full((len(panels), HEIGHT, k), keys.EMPTY, np.int64)
        keep_best(panels, right, order, floors, heaps, _aligned(WIDTH, HEIGHT))
        best = np.sort(heaps.reshape(-1, k)[: len(share)])[:, ::-1]
        scores[share], ids[share] = keys.decode(best)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        _share_out(pool, scan, np.arange(len(left)))
    return torch.from_numpy(scores), torch.from_numpy(ids)


def self_rank(rows: Tensor, columns: Tensor, own: Tensor, k: int) -> Tensor:
    """See `qkov.maths.selfrank.self_rank`, which checks the arguments.

    Long columns go first, as the likeliest to win. After each span of columns the rows that have
    reached k are dropped, and the rest are packed into full panels again.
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

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for span in _doubling_spans(order):
            _share_out(pool, partial(scan, span), np.flatnonzero(ranks < k))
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


def _panels(rows: Floats) -> Floats:
    """[p, HEIGHT, d] turned to [p, d, HEIGHT], so that one vector load spans many rows."""
    panels = _aligned(len(rows), rows.shape[2], HEIGHT)
    panels[:] = rows.transpose(0, 2, 1)
    return panels


def _aligned(*shape: int) -> Floats:
    """An empty array that starts on a cache line, which torch promises and numpy does not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
