"""The GPU path, in plain torch: the product a strip of whole rows at a time.

Whole rows let `top_k` and `self_rank` judge the very same numbers, and every strip has the same
shape so that BLAS does not change its order of summation with the number of rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

STRIP_ENTRIES = 2**25
STRIP_ROWS = 512


def top_k(rows: Tensor, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """See `qkov.kernels.topk.top_k`, which checks the arguments."""
    scores = rows.new_empty(len(rows), k, dtype=torch.float32)
    ids = rows.new_empty(len(rows), k, dtype=torch.int64)
    for place, strip in _strips(rows, columns):
        best = _best_ids(strip, k)
        scores[place] = strip.gather(1, best)
        ids[place] = best
    return scores, ids


def self_rank(rows: Tensor, columns: Tensor, own: Tensor, k: int) -> Tensor:
    """See `qkov.kernels.topk.self_rank`, which checks the arguments. No row stops early."""
    ranks = rows.new_empty(len(rows), dtype=torch.int64)
    ids = torch.arange(len(columns), device=rows.device)
    for place, strip in _strips(rows, columns):
        own_ids = own[place, None]
        own_scores = strip.gather(1, own_ids)
        beats_own = torch.where(ids < own_ids, strip >= own_scores, strip > own_scores)
        ranks[place] = beats_own.sum(1)
    return ranks.clamp(max=k)


def _best_ids(strip: Tensor, k: int) -> Tensor:
    """torch.topk breaks ties as it likes, so rows with a tie in their best k + 1 are sorted."""
    scores, ids = strip.topk(min(k + 1, strip.shape[1]))
    tied = (scores[:, 1:] == scores[:, :-1]).any(1)
    ids = ids[:, :k]
    ids[tied] = strip[tied].argsort(dim=1, descending=True, stable=True)[:, :k]
    return ids


def _strips(rows: Tensor, columns: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each strip of the product, valid until the next, with the rows that it covers."""
    height = max(1, min(STRIP_ROWS, STRIP_ENTRIES // max(1, len(columns))))
    right = columns.T
    left = right.new_zeros(height, rows.shape[1])
    strip = right.new_empty(height, len(columns))
    for start in range(0, len(rows), height):
        part = rows[start : start + height]
        left[: len(part)] = part
        with _without_tf32():
            torch.mm(left, right, out=strip)
        yield slice(start, start + height), strip[: len(part)]


@contextmanager
def _without_tf32() -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before
