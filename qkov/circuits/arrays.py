"""What is done alike to numpy's arrays, and to torch's tensors on any device."""

import sys
from typing import Any

import numpy as np

Array = Any  # either kind: they share no base class, and importing torch takes seconds
LEAST_MULTIPLIES = 2**22  # below this, starting oneDNN costs more than it saves


def library(array: Array) -> Any:
    """numpy or torch, whichever the array belongs to."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def as_numpy(array: Array) -> Array:
    return array.numpy(force=True) if hasattr(array, "numpy") else np.asarray(array)


def double(array: Array) -> Array:
    return array.astype(np.float64) if isinstance(array, np.ndarray) else array.double()


def _suits_onednn(rows: Array, matrix: Array) -> bool:
    if isinstance(rows, np.ndarray):
        return False
    torch = library(rows)
    needs_gradient = torch.is_grad_enabled() and (rows.requires_grad or matrix.requires_grad)
    return bool(
        not needs_gradient  # which oneDNN's routine would drop without a word
        and rows.is_cpu
        and rows.dtype == torch.float32
        and rows.ndim > 1
        and rows.numel() * matrix.shape[1] >= LEAST_MULTIPLIES
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def times(rows: Array, matrix: Array) -> Array:
    """rows @ matrix, by the quickest routine that gives the same result and gradient.

    torch's usual routine is up to twice as slow on AMD's processors as its oneDNN one, and
    slowest for the few rows of a sampled token or a patched run.
    """
    if not _suits_onednn(rows, matrix):
        return rows @ matrix
    weight = matrix.T if matrix.is_contiguous() else matrix.T.contiguous()  # dense in either order
    linear = library(rows).ops.mkldnn._linear_pointwise
    return linear(rows.contiguous(), weight, B=None, attr="none", scalars=[], algorithm="")


def rotate(vectors: Array, angles: Array) -> Array:
    """Rotary positions: turn the pair of dimensions (i, i + n_pairs) by angle i."""
    functions = library(vectors)
    n_pairs = angles.shape[-1]
    first = vectors[..., :n_pairs]
    second = vectors[..., n_pairs : 2 * n_pairs]
    unturned = vectors[..., 2 * n_pairs :]
    cos = functions.cos(angles)
    sin = functions.sin(angles)
    parts = [first * cos - second * sin, second * cos + first * sin, unturned]
    return functions.concatenate(parts, axis=-1)
