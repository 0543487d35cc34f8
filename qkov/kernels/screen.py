"""8-bit copies of the factors, whose product bounds every float32 score from above.

For a row r and a column c, let x = r * s and y = (c - centre) / s, where s evens out the
dimensions. Then r . c = r . centre + x . y. Round each to whole steps of its own size:
x = a (q + e) and y = b (p + f), with q and p integers from -127 to 127. By Cauchy-Schwarz,

    x . y / (a b) = q . p + e . p + (q + e) . f  <=  q . p + |e| |p| + |q + e| |f|.

Summing r . c in float32 adds at most g sum|r c|, plus d 2^-126 for underflow, where
g = d 2^-24 / (1 - d 2^-24). And sum|r c| <= sum|r centre| + a b |q + e| (|p| + |f|). So

    score <= offset + a b (q . p + margin)
    offset = r . centre + g sum|r centre| + d 2^-126
    margin = max|e| |p| + max|q + e| (|f| + g (|p| + |f|)),

with the maxima over all rows, so that a margin belongs to a column and its sum can start there.
The code uses about 2 g and d 2^-125, which covers its own float64 rounding. It adds 1 + d / 256 to
the margin, which covers turning the integer sum, under d 2^16, into a float32. What remains is to
round both sides of b (q . p + margin) >= (floor - offset) / a, and rounding keeps their order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qkov.kernels.jit import compiled_in_any_order

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

MOST_DEPTH = 2**14  # keeps the integer sums within 32 bits
_SAMPLE = 512
_LEAST_STEP = 1e-30


class Rows(NamedTuple):
    codes: NDArray[np.int32]  # q + 128 as unsigned bytes, four to a word
    steps: Doubles
    offsets: Doubles


class Columns(NamedTuple):
    codes: NDArray[np.int32]  # p as signed bytes, four to a word
    steps: Floats
    starts: NDArray[np.int32]  # the margin, less the 128 sum(p) that unsigned rows add
    ids: NDArray[np.int64]  # which column each one is: the longest first, to raise floors early


def quantise(rows: Floats, columns: Floats, column_reach: int) -> tuple[Rows, Columns]:
    """`column_reach` is the largest p that the processor's byte products can take."""
    d = rows.shape[1]
    g = d * 2.0**-23
    centre, s = _balance(rows, columns)

    q, a, (_, q_norm, e_norm) = _round(rows, np.zeros(d), s, 127)
    offsets = _offsets(rows, centre, g) + d * 2.0**-125

    p, b, (p_sum, p_norm, f_norm) = _round(columns, centre, 1 / s, column_reach)
    margins = e_norm.max() * p_norm + (q_norm + e_norm).max() * (f_norm + g * (p_norm + f_norm))
    starts = np.ceil(margins + 1 + d / 256) - 128 * p_sum
    ids = np.argsort(-b * p_norm)
    return (
        Rows((q.view(np.uint8) ^ np.uint8(128)).view(np.int32), a, offsets),
        Columns(
            p.view(np.int32).take(ids, axis=0),
            b[ids].astype(np.float32),
            starts[ids].astype(np.int32),
            ids,
        ),
    )


def _balance(rows: Floats, columns: Floats) -> tuple[Doubles, Doubles]:
    """The centre and s. Any choice keeps the bound true, so a sample will do.

    With s at most 1 a row's step fits a float32, and with s at least 2^-5 so does a column's.
    """
    left, right = (x[:: 1 + len(x) // _SAMPLE].astype(np.float64) for x in (rows, columns))
    s = np.sqrt((right.std(0) + _LEAST_STEP) / (np.sqrt((left**2).mean(0)) + _LEAST_STEP))
    return right.mean(0), np.maximum(s / s.max(), 2.0**-5)


@compiled_in_any_order
def _round(
    vectors: Floats, centre: Doubles, s: Doubles, reach: int
) -> tuple[NDArray[np.int8], Doubles, Doubles]:
    """Each (vector - centre) * s in whole steps up to `reach`, padded with zeros to whole words.

    Also the steps, which float32 holds exactly, and [3, n]: the sum of the whole numbers, their
    norm, and the norm of what rounding left out.
    """
    n, d = vectors.shape
    codes, steps, sizes = np.zeros((n, d + -d % 4), np.int8), np.empty(n), np.empty((3, n))
    moved = np.empty(d)
    magnitudes = moved.view(np.int64)  # as integers, whose maximum numba can vectorise
    for i in range(n):
        for t in range(d):
            moved[t] = (vectors[i, t] - centre[t]) * s[t]
        largest = 0
        for t in range(d):
            largest = max(largest, magnitudes[t] & 0x7FFFFFFFFFFFFFFF)
        steps[i] = np.float32(np.int64(largest).view(np.float64) / reach + _LEAST_STEP)
        per_step = 1 / steps[i]
        total = squares = errors = 0.0
        for t in range(d):
            exact = moved[t] * per_step
            whole = np.rint(exact)
            codes[i, t] = np.int32(whole)
            total += whole
            squares += whole * whole
            errors += (exact - whole) * (exact - whole)
        sizes[0, i], sizes[1, i], sizes[2, i] = total, np.sqrt(squares), np.sqrt(errors)
    return codes, steps, sizes


@compiled_in_any_order
def _offsets(rows: Floats, centre: Doubles, g: float) -> Doubles:
    offsets = np.empty(len(rows))
    for i in range(len(rows)):
        total = 0.0
        for t in range(len(centre)):
            term = rows[i, t] * centre[t]
            total += term + g * abs(term)
        offsets[i] = total
    return offsets
