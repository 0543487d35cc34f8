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

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qkov.kernels.jit import compiled_in_any_order

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

MOST_DEPTH = 2**14  # keeps the integer sums within 32 bits
_SAMPLE = 512  # vectors of each side, to choose the centre and s by
_LEAST_STEP = 1e-30
_ROW_REACH = 127  # the largest q
_UNSIGNED_SHIFT = 128  # added to q, since the processor takes one side's bytes as unsigned
_WORD_BYTES = 4
_FLOAT64_MAGNITUDE = 0x7FFFFFFFFFFFFFFF  # all its bits but the sign


class Rows(NamedTuple):
    codes: NDArray[np.int32]  # q + 128 as unsigned bytes, four to a word
    steps: Doubles
    offsets: Doubles


class Columns(NamedTuple):
    codes: NDArray[np.int32]  # p as signed bytes, four to a word
    steps: Floats
    starts: NDArray[np.int32]  # the margin, less the 128 sum(p) that unsigned rows add
    ids: NDArray[np.int64]  # which column each one is: the longest first, to raise floors early


class _Rounded(NamedTuple):
    """Vectors in whole steps. Every field has one entry, or one row, for each vector."""

    codes: NDArray[np.int8]  # q or p, padded with zeros to whole words
    steps: Doubles  # a or b, which float32 holds exactly
    sums: Doubles  # of the codes
    norms: Doubles  # |q| or |p|
    errors: Doubles  # |e| or |f|


def quantise(rows: Floats, columns: Floats, column_reach: int) -> tuple[Rows, Columns]:
    """`column_reach` is the largest p that the processor's byte products can take."""
    d = rows.shape[1]
    g = d * 2.0**-23
    centre, s = _balance(rows, columns)
    x = _rounded(rows, np.zeros(d), s, _ROW_REACH)
    y = _rounded(columns, centre, 1 / s, column_reach)

    offsets = np.empty(len(rows))
    _fill_offsets(rows, centre, g, offsets)
    offsets += d * 2.0**-125
    unsigned = x.codes.view(np.uint8) ^ np.uint8(_UNSIGNED_SHIFT)
    coded_rows = Rows(unsigned.view(np.int32), x.steps, offsets)

    from_rows = x.errors.max() * y.norms
    from_columns = (x.norms + x.errors).max() * (y.errors + g * (y.norms + y.errors))
    margins = from_rows + from_columns
    starts = np.ceil(margins + 1 + d / 256) - _UNSIGNED_SHIFT * y.sums
    longest_first = np.argsort(-y.steps * y.norms)
    coded_columns = Columns(
        codes=y.codes.view(np.int32).take(longest_first, axis=0),
        steps=y.steps[longest_first].astype(np.float32),
        starts=starts[longest_first].astype(np.int32),
        ids=longest_first,
    )
    return coded_rows, coded_columns


def _sample(vectors: Floats) -> Doubles:
    stride = 1 + len(vectors) // _SAMPLE
    return vectors[::stride].astype(np.float64)


def _balance(rows: Floats, columns: Floats) -> tuple[Doubles, Doubles]:
    """The centre and s. Any choice keeps the bound true, so a sample will do.

    With s at most 1 a row's step fits a float32, and with s at least 2^-5 so does a column's.
    """
    sampled_columns = _sample(columns)
    column_sizes = sampled_columns.std(axis=0) + _LEAST_STEP
    row_sizes = np.sqrt((_sample(rows) ** 2).mean(axis=0)) + _LEAST_STEP
    s = np.sqrt(column_sizes / row_sizes)
    return sampled_columns.mean(axis=0), np.maximum(s / s.max(), 2.0**-5)


def _rounded(vectors: Floats, centre: Doubles, s: Doubles, reach: int) -> _Rounded:
    """Each (vector - centre) * s, in whole steps up to `reach`."""
    n, d = vectors.shape
    padded_depth = _WORD_BYTES * math.ceil(d / _WORD_BYTES)
    rounded = _Rounded(
        codes=np.zeros((n, padded_depth), np.int8),
        steps=np.empty(n),
        sums=np.empty(n),
        norms=np.empty(n),
        errors=np.empty(n),
    )
    _fill_rounded(vectors, centre, s, reach, np.empty(d), rounded)
    return rounded


@compiled_in_any_order
def _fill_rounded(
    vectors: Floats, centre: Doubles, s: Doubles, reach: int, moved: Doubles, rounded: _Rounded
) -> None:
    """`moved` is room for one vector."""
    n, d = vectors.shape
    codes, steps, sums, norms, errors = rounded
    for i in range(n):
        for t in range(d):
            moved[t] = (vectors[i, t] - centre[t]) * s[t]
        largest_bits = 0  # magnitudes sort as their bits do, and numba vectorises an integer's max
        for t in range(d):
            bits = np.float64(moved[t]).view(np.int64)
            largest_bits = max(largest_bits, int(bits) & _FLOAT64_MAGNITUDE)
        largest = np.int64(largest_bits).view(np.float64)
        steps[i] = np.float32(largest / reach + _LEAST_STEP)
        per_step = 1 / steps[i]
        total = 0.0
        squares = 0.0
        squared_errors = 0.0
        for t in range(d):
            exact = moved[t] * per_step
            whole = np.rint(exact)
            codes[i, t] = np.int32(whole)
            total += whole
            squares += whole * whole
            squared_errors += (exact - whole) * (exact - whole)
        sums[i] = total
        norms[i] = math.sqrt(squares)
        errors[i] = math.sqrt(squared_errors)


@compiled_in_any_order
def _fill_offsets(rows: Floats, centre: Doubles, g: float, offsets: Doubles) -> None:
    for i in range(len(rows)):
        total = 0.0
        for t in range(len(centre)):
            term = rows[i, t] * centre[t]
            total += term + g * abs(term)
        offsets[i] = total
