"""A score and its column id in one int64, so that the better entry is the larger integer."""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

_ID_BITS = 0xFFFFFFFF
_MAGNITUDE_BITS = 0x7FFFFFFF

EMPTY = -0x7F800000 << 32  # a score of minus infinity


@register_jitable
def encode(score: np.float32, column: int) -> int:
    """Floats are sign and magnitude; as signed integers they sort properly, and -0 equals 0."""
    bits = int(np.int64(np.float32(score).view(np.int32)))
    ordered = bits if bits >= 0 else -(bits & _MAGNITUDE_BITS)
    return (ordered << 32) | (_ID_BITS - column)  # so that a tie goes to the lower id


@register_jitable
def score_of(key: int) -> np.float32:
    magnitude = np.int32(abs(key >> 32)).view(np.float32)
    return magnitude if key >= 0 else -magnitude


def decode(keys: NDArray[np.int64]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The scores and the column ids."""
    ordered = (keys >> 32).astype(np.int32)
    magnitudes = np.abs(ordered).view(np.float32)
    scores = np.where(ordered >= 0, magnitudes, -magnitudes)
    ids = _ID_BITS - (keys & _ID_BITS)
    return scores, ids
