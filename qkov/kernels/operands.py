"""Checks on what the kernels are given, since compiled code checks no bounds of its own."""

import torch
from torch import Tensor


def checked_factors(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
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


def checked_ids(ids: Tensor, n_rows: int, n_columns: int) -> Tensor:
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
