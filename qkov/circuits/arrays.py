"""What is done alike to numpy's arrays, and to torch's tensors on any device."""

import sys
from functools import cache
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


def rows_at(array: Array, ids: Array) -> Array:
    """array[ids]. For a vector of ids, torch has a routine that is three times as fast."""
    if isinstance(array, np.ndarray) or not isinstance(ids, type(array)) or ids.ndim != 1:
        return array[ids]
    return array.index_select(0, ids.to(array.device))


@cache
def _is_amd() -> bool:
    """LLVM calls their processors znver1, znver2 and so on."""
    from llvmlite.binding import get_host_cpu_name

    return bool(get_host_cpu_name().startswith("znver"))


def suits_onednn(rows: Array, matrix: Array) -> bool:
    """Whether oneDNN's routine can give rows @ matrix, and is worth starting."""
    if isinstance(rows, np.ndarray):
        return False
    torch = library(rows)
    needs_gradient = torch.is_grad_enabled() and (rows.requires_grad or matrix.requires_grad)
    return bool(
        not needs_gradient  # which oneDNN's routine would drop without a word
        and rows.is_cpu
        and rows.dtype == matrix.dtype == torch.float32
        and rows.ndim > 1
        and rows.numel() * matrix.shape[1] >= LEAST_MULTIPLIES
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def onednn_product(
    rows: Array, matrix: Array, bias: Array = None, tanh_gelu: bool = False
) -> Array:
    """It can add a bias and apply GELU on the way, at almost no cost."""
    weight = matrix.T if matrix.is_contiguous() else matrix.T.contiguous()  # dense in either order
    return library(rows).ops.mkldnn._linear_pointwise(
        rows.contiguous(),
        weight,
        bias,
        attr="gelu" if tanh_gelu else "none",
        scalars=[],
        algorithm="tanh" if tanh_gelu else "",
    )


def _is_onednn_quicker(matrix: Array) -> bool:
    """torch's usual routine is a little faster on Intel's processors, and up to twice as slow on
    AMD's. But without AVX-512, oneDNN's loses up to half on a matrix that is stored by rows."""
    has_avx512 = library(matrix).backends.cpu.get_cpu_capability() == "AVX512"
    return _is_amd() and (has_avx512 or not matrix.is_contiguous())


def times(rows: Array, matrix: Array) -> Array:
    """rows @ matrix, by the quickest routine that gives the same result and gradient."""
    if suits_onednn(rows, matrix) and _is_onednn_quicker(matrix):
        return onednn_product(rows, matrix)
    return rows @ matrix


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
