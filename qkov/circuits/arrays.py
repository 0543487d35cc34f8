"""What is done alike to numpy's arrays, and to torch's tensors on any device."""

import sys
from typing import Any

import numpy as np

Array = Any
LEAST_MULTIPLIES = 2**22  # below this, starting oneDNN costs more than it saves


def library(array: Array) -> Any:
    """numpy or torch, whichever the array belongs to."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def as_numpy(array: Array) -> Array:
    return array.numpy(force=True) if hasattr(array, "numpy") else np.asarray(array)


def double(array: Array) -> Array:
    return array.astype(np.float64) if isinstance(array, np.ndarray) else array.double()


def times(x: Array, matrix: Array) -> Array:
    """x @ matrix, for any number of rows, and with no gradient.

    torch's usual routine is up to twice as slow on AMD's processors as its oneDNN one, and
    slowest for the few rows of a sampled token or a patched run.
    """
    torch = library(x)
    is_worth_it = (
        torch is not np
        and x.is_cpu
        and x.dtype == torch.float32
        and x.ndim > 1
        and x.numel() * matrix.shape[1] >= LEAST_MULTIPLIES
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
    if not is_worth_it:
        return x @ matrix
    dense = matrix.T if matrix.is_contiguous() else matrix.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), dense, None, "none", [], "")


def rotate(x: Array, angles: Array) -> Array:
    """Rotary positions: turn the pair of dimensions (i, i + pairs) by angle i."""
    lib, pairs = library(x), angles.shape[-1]
    a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
    cos, sin = lib.cos(angles), lib.sin(angles)
    return lib.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)
