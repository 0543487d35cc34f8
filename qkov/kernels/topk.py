"""Ranking the rows of a product too large to store: their largest entries, or one entry's place.

The arguments are checked here, since compiled code checks no bounds of its own. Then `cpu` does
the work, or `strips` on a GPU.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.kernels import cpu, strips


def top_k(
    rows: Float[Tensor, "n d"],
    columns: Float[Tensor, "m d"],
    k: int,
) -> tuple[Float[Tensor, "n k"], Int[Tensor, "n k"]]:
    """The k largest entries in each row of rows @ columns.T, largest first, and their column ids.

    Ties go to the lower id. On the CPU a row's result is the same to the bit whatever the number
    of threads and whichever other rows are in the call.
    """
    rows, columns = _checked_factors(rows, columns)
    if not 1 <= k <= len(columns):
        raise ValueError(f"k is {k}, but must be from 1 to the {len(columns)} columns.")
    if rows.is_cpu:
        return cpu.top_k(rows, columns, k)
    return strips.top_k(rows, columns, k)


def weighted_top_k(
    rows: Float[Tensor, "n d"],
    columns: Float[Tensor, "m d"],
    weights: Float[Tensor, " m"],
    k: int,
) -> tuple[Float[Tensor, "n k"], Int[Tensor, "n k"]]:
    """The top k of rows @ columns.T, once each positive entry is multiplied by its column's weight.

    This is the paper's ranking of destinations. Weighting the columns gets the positive entries
    right, and keeps them first. A row with fewer than k takes the rest from the unweighted product.
    """
    scores, ids = top_k(rows, columns * weights.clamp(min=1e-10)[:, None], k)
    short = scores[:, -1] <= 0
    if short.any():
        plain_scores, plain_ids = top_k(rows[short], columns, k)
        positive = (scores[short] > 0) & (plain_scores > 0)
        ids[short] = torch.where(positive, ids[short], plain_ids)
        scores[short] = torch.where(positive, scores[short], plain_scores)
    return scores, ids


def self_rank(
    rows: Float[Tensor, "n d"],
    columns: Float[Tensor, "m d"],
    own: Int[Tensor, " n"],
    k: int,
) -> Int[Tensor, " n"]:
    """How many columns beat column own[i] in row i of rows @ columns.T, counting no further than k.

    A column wins with a larger score, or an equal score and a lower id, so a rank below k is the
    position of own[i] in `top_k`'s result on the same device. The cap is what makes this cheap:
    most rows reach it within a few hundred columns.
    """
    rows, columns = _checked_factors(rows, columns)
    own = _checked_ids(own, len(rows), len(columns))
    if k < 1:
        raise ValueError(f"k is {k}, but must be at least 1.")
    if rows.is_cpu:
        return cpu.self_rank(rows, columns, own, k)
    return strips.self_rank(rows, columns, own, k)


def _checked_factors(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors as contiguous float32 matrices whose product is sure to be finite."""
    if rows.ndim != 2 or columns.ndim != 2 or not rows.shape[1] == columns.shape[1] >= 1:
        raise ValueError(
            "The factors must have shapes (n, d) and (m, d), with d at least 1, "
            f"but have {tuple(rows.shape)} and {tuple(columns.shape)}."
        )
    rows = rows.detach().float().contiguous()
    columns = columns.detach().float().contiguous()
    row_size = _largest_magnitude(rows)
    column_size = _largest_magnitude(columns)
    largest_score = row_size * column_size * rows.shape[1]
    if not largest_score < torch.finfo(torch.float32).max / 2:  # so written that NaN fails
        raise ValueError(
            "The factors' product must be finite in float32, "
            f"but their entries reach {row_size:g} and {column_size:g}."
        )
    return rows, columns


def _checked_ids(ids: Tensor, n_rows: int, n_columns: int) -> Tensor:
    """One column id for each row, as a contiguous int64 vector."""
    if ids.shape != (n_rows,):
        raise ValueError(f"{n_rows} rows need one id each, but the shape is {tuple(ids.shape)}.")
    ids = ids.long().contiguous()
    outside = ids[(ids < 0) | (ids >= n_columns)]
    if len(outside):
        raise ValueError(f"Column ids run from 0 to {n_columns - 1}, but one is {int(outside[0])}.")
    return ids


def _largest_magnitude(matrix: Tensor) -> float:
    """The largest absolute entry, or NaN if any entry is NaN."""
    if matrix.numel() == 0:
        return 0.0
    low, high = torch.aminmax(matrix)
    return float(torch.maximum(-low, high))
