"""Compiled loops that walk the micro-kernel over the columns and act on the few scores it flags.

Rows come as panels [p, d, HEIGHT], and anything kept for each row as [p, HEIGHT]. A panel stays in
the L1 cache while it crosses a block of columns, and the block in L2 while every panel crosses it.

In each loop, p counts panels, r the rows of a panel, and c the columns of a tile.
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from qkov.kernels.jit import compiled
from qkov.kernels.machine import HEIGHT, WIDTH
from qkov.kernels.screen import Columns, Floats, Rows
from qkov.kernels.tile import bound_tile, lowest_bit, multiply_add, score_tile

Ints = NDArray[np.int64]

_BLOCK_FLOATS = 48 * 1024  # of a block of columns
# A key is a score and its column id in one int64, so that the better entry is the larger integer.
_ID_BITS = 0xFFFFFFFF
_MAGNITUDE_BITS = 0x7FFFFFFF
EMPTY = -0x7F800000 << 32  # a score of minus infinity


@compiled
def keep_best(
    panels: Floats, columns: Floats, ids: Ints, floors: Floats, heaps: Ints, tile: Floats
) -> None:
    """Leave each row's k best keys in its min-heap in heaps [p, HEIGHT, k].

    A row's floor is its k-th best so far. The ids ascend, so a score that only equals it has lost.
    """
    block = _block_width(columns)
    for first in range(0, len(ids), block):
        for p in range(len(panels)):
            panel = panels[p]
            floor = floors[p]
            for start in range(first, min(first + block, len(ids)), WIDTH):
                flagged = score_tile(panel, columns, ids, start, floor, tile)
                while flagged:
                    r = lowest_bit(flagged)
                    flagged &= flagged - np.uint64(1)  # clears that bit
                    for c in range(min(WIDTH, len(ids) - start)):
                        if tile[c, r] > floor[r]:
                            _replace_least(heaps, p, r, encode(tile[c, r], ids[start + c]))
                            floor[r] = score_of(heaps[p, r, 0])


@compiled
def keep_best_screened(
    panels: NDArray[np.int32],
    coded_rows: Rows,
    coded: Columns,
    rows: Floats,
    columns: Floats,
    row_ids: Ints,
    budgets: Ints,
    floors: Floats,
    heaps: Ints,
    tile: Floats,
) -> None:
    """As `keep_best`, but score only the entries whose 8-bit bound reaches the row's k-th best.

    Each one takes 1 from its row's budget. A row whose budget reaches 0 is left unfinished.
    Floors are on the scale of the bounds. That of an unfinished row is NaN, which nothing reaches.
    """
    codes, steps, starts, ids = coded
    block = _block_width(codes)
    for first in range(0, len(ids), block):
        for p in range(len(panels)):
            panel = panels[p]
            floor = floors[p]
            for start in range(first, min(first + block, len(ids)), WIDTH):
                flagged = bound_tile(panel, codes, starts, steps, start, floor, tile)
                while flagged:
                    r = lowest_bit(flagged)
                    flagged &= flagged - np.uint64(1)  # clears that bit
                    row = row_ids[p, r]
                    for c in range(min(WIDTH, len(ids) - start)):
                        if tile[c, r] >= floor[r]:
                            column = ids[start + c]
                            key = encode(_score(rows, row, columns, column), column)
                            if key > heaps[p, r, 0]:
                                _replace_least(heaps, p, r, key)
                                gap = score_of(heaps[p, r, 0]) - coded_rows.offsets[row]
                                floor[r] = gap / coded_rows.steps[row]
                            budgets[p, r] -= 1
                            if budgets[p, r] == 0:
                                floor[r] = np.nan


@compiled
def count_better(
    panels: Floats,
    columns: Floats,
    ids: Ints,
    own: Ints,
    floors: Floats,
    own_scores: Floats,
    counts: Ints,
    tile: Floats,
) -> None:
    """Add to each row's count the columns among ids, in any order, that beat its own column.

    The floors must start at minus infinity. They and `own_scores` are filled in here.
    """
    for p in range(len(panels)):
        _score_own(panels[p], columns, own[p], floors[p], own_scores[p], tile)
        for r in range(HEIGHT):
            floors[p, r] = _just_below(own_scores[p, r])

    block = _block_width(columns)
    for first in range(0, len(ids), block):
        for p in range(len(panels)):
            panel = panels[p]
            floor = floors[p]
            for start in range(first, min(first + block, len(ids)), WIDTH):
                if score_tile(panel, columns, ids, start, floor, tile):
                    for c in range(min(WIDTH, len(ids) - start)):
                        column = ids[start + c]
                        for r in range(HEIGHT):
                            score = tile[c, r]
                            own_score = own_scores[p, r]
                            wins_tie = (score == own_score) & (column < own[p, r])
                            counts[p, r] += (score > own_score) | wins_tie


@register_jitable
def _score(rows: Floats, row: int, columns: Floats, column: int) -> np.float32:
    """One score, summed in the micro-kernel's order so that it has the same bits."""
    total = np.float32(0)
    for t in range(rows.shape[1]):
        total = multiply_add(rows[row, t], columns[column, t], total)
    return total


@register_jitable
def _score_own(
    panel: Floats, columns: Floats, own: Ints, no_floor: Floats, scores: Floats, tile: Floats
) -> None:
    """Each row's score for its own column, from the micro-kernel so that it rounds the same."""
    for start in range(0, HEIGHT, WIDTH):
        score_tile(panel, columns, own, start, no_floor, tile)
        for c in range(min(WIDTH, HEIGHT - start)):
            scores[start + c] = tile[c, start + c]


@register_jitable
def _just_below(score: float) -> float:
    """A floor that lets ties through. nextafter(0) would not, where denormals are flushed."""
    return score - (1e-6 * abs(score) + 1e-37)


@register_jitable
def _block_width(columns: Floats | NDArray[np.int32]) -> int:
    """How many columns a block has: whole tiles, and one at least."""
    return int(WIDTH * (1 + _BLOCK_FLOATS // (WIDTH * columns.shape[1])))


@register_jitable
def _replace_least(heaps: Ints, p: int, r: int, key: int) -> None:
    """Put the key in place of the root of a row's min-heap, and let it sink."""
    last = heaps.shape[2] - 1
    hole = 0
    child = 1
    while child <= last:
        child += heaps[p, r, min(child + 1, last)] < heaps[p, r, child]  # the lesser of the two
        if key < heaps[p, r, child]:
            break
        heaps[p, r, hole] = heaps[p, r, child]
        hole = child
        child = 2 * hole + 1
    heaps[p, r, hole] = key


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
