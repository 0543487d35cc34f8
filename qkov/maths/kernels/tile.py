# mypy: allow-untyped-calls
"""The micro-kernel: HEIGHT x WIDTH scores, summed and screened without leaving the registers.

Vector lanes run down the rows. So each lane meets one row's threshold, and the columns are read
where they lie, a float at a time, with no packing. Every score is summed over d in order, in one
lane, which is why it does not depend on its place in a tile.

It is written in portable LLVM IR because numba's vectoriser does not block for registers.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from qkov.maths.kernels.jit import emitted
from qkov.maths.kernels.machine import FUSED, HEIGHT, LANES, VECTORS, WIDTH

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


@emitted
def score_tile(
    _typing: Any, panel: Any, columns: Any, ids: Any, start: Any, floors: Any, tile: Any
) -> Any:
    """Score a panel [d, HEIGHT] of rows against columns[ids[start : start + WIDTH]].

    Returns a mask with bit r set if row r has a score above floors[r]. Only if some row has are
    the scores written to tile [WIDTH, HEIGHT]. Past the end of ids, its last entry is repeated.
    """
    vector, matrix = types.float32[::1], types.float32[:, ::1]
    return types.uint64(matrix, matrix, types.int64[::1], types.int64, vector, matrix), _emit_tile


@emitted
def lowest_bit(_typing: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""

    def emit(_context: Any, builder: ir.IRBuilder, _signature: Any, args: Any) -> ir.Value:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), emit


def _emit_tile(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    panel, columns, ids, floors, tile = (
        context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1, 2, 4, 5)
    )
    depth = builder.extract_value(columns.shape, 1)
    last = builder.sub(ids.nitems, _INT64(1))
    starts = []
    for c in range(WIDTH):
        place = builder.add(args[3], _INT64(c))
        place = builder.select(builder.icmp_signed("<", place, last), place, last)
        column = builder.load(builder.gep(ids.data, [place]))
        starts.append(builder.gep(columns.data, [builder.mul(column, depth)]))

    scores = _products(builder, panel.data, starts, depth)
    mask = _rows_above(builder, scores, floors.data)
    with builder.if_then(builder.icmp_unsigned("!=", mask, _INT64(0))):
        for c, column in enumerate(scores):
            for v, vector in enumerate(column):
                builder.store(vector, _vector_at(builder, tile.data, c * VECTORS + v), align=4)
    return mask


def _products(
    builder: ir.IRBuilder, panel: ir.Value, columns: list[ir.Value], depth: ir.Value
) -> list[list[ir.Value]]:
    """VECTORS registers of scores for each column."""
    zero = ir.Constant(_VECTOR, None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(VECTORS)] for _ in columns]
    with cgutils.for_range(builder, depth) as loop:
        line = builder.gep(panel, [builder.mul(loop.index, _INT64(HEIGHT))])
        rows = [builder.load(_vector_at(builder, line, v), align=4) for v in range(VECTORS)]
        for column, totals in zip(columns, sums, strict=True):
            entry = _broadcast(builder, builder.load(builder.gep(column, [loop.index])))
            for row, total in zip(rows, totals, strict=True):
                builder.store(_multiply_add(builder, row, entry, builder.load(total)), total)
    return [[builder.load(total) for total in totals] for totals in sums]


def _rows_above(builder: ir.IRBuilder, scores: list[list[ir.Value]], floors: ir.Value) -> ir.Value:
    """One bit for each row, set if its best score is above its floor."""

    def larger(a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    mask = _INT64(0)
    for v in range(VECTORS):
        best = reduce(larger, (column[v] for column in scores))
        above = builder.fcmp_ordered(
            ">", best, builder.load(_vector_at(builder, floors, v), align=4)
        )
        bits = builder.zext(builder.bitcast(above, ir.IntType(LANES)), _INT64)
        mask = builder.or_(mask, builder.shl(bits, _INT64(v * LANES)))
    return mask


def _vector_at(builder: ir.IRBuilder, floats: ir.Value, index: int) -> ir.Value:
    return builder.bitcast(builder.gep(floats, [_INT64(index * LANES)]), _VECTOR.as_pointer())


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    first = builder.insert_element(ir.Constant(_VECTOR, None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, LANES), None))


def _multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c. Fusing is not left to LLVM, which could choose differently in two scans."""
    if not FUSED:
        return builder.fadd(builder.fmul(a, b), c)
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fma.v{LANES}f32")
    return builder.call(fma, [a, b, c])
