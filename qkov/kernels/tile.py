# mypy: allow-untyped-calls
"""The micro-kernel: HEIGHT x WIDTH scores, summed and screened without leaving the registers.

Vector lanes run down the rows. So each lane meets one row's threshold, and the columns are read
where they lie, a float at a time, with no packing. Every score is summed over d in order, in one
lane, which is why it does not depend on its place in a tile.

It is written in LLVM IR because numba's vectoriser does not block for registers. All of it is
portable but `bound_tile`, which is compiled only where `machine.BYTE_PRODUCTS` holds.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Protocol

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from qkov.kernels.jit import emitted
from qkov.kernels.machine import BYTE_PRODUCTS, FUSED, HEIGHT, LANES, VECTORS, WIDTH

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(_INT32, LANES)

# What numba asks of an `emitted` function, given its arguments' types: a signature, and a function
# that writes its body.
Definition = tuple[Signature, Callable[..., ir.Value]]


class _Array(Protocol):
    """An array's fields, as values in the emitted code."""

    data: ir.Value
    shape: ir.Value
    nitems: ir.Value


@emitted
def score_tile(
    _typing: object,
    panel: types.Type,
    columns: types.Type,
    ids: types.Type,
    start: types.Type,
    floors: types.Type,
    tile: types.Type,
) -> Definition:
    """Score a panel [d, HEIGHT] of rows against columns[ids[start : start + WIDTH]].

    Returns a mask with bit r set if row r has a score above floors[r]. Only if some row has are
    the scores written to tile [WIDTH, HEIGHT]. Past the end of ids, its last entry is repeated.
    """
    vector = types.float32[::1]
    matrix = types.float32[:, ::1]
    return types.uint64(matrix, matrix, types.int64[::1], types.int64, vector, matrix), _emit_tile


@emitted
def bound_tile(
    _typing: object,
    panel: types.Type,
    codes: types.Type,
    starts: types.Type,
    steps: types.Type,
    start: types.Type,
    floors: types.Type,
    tile: types.Type,
) -> Definition:
    """As `score_tile`, for the bounds of `screen`: steps * (starts + panel . codes), in bytes.

    The columns are start to start + WIDTH, and a bound that equals its floor sets the bit too.
    """
    words = types.int32[:, ::1]
    vector = types.float32[::1]
    matrix = types.float32[:, ::1]
    signature = types.uint64(words, words, types.int32[::1], vector, types.int64, vector, matrix)
    return signature, _emit_bounds


@emitted
def multiply_add(_typing: object, a: types.Type, b: types.Type, c: types.Type) -> Definition:
    """One step of one score, rounded as in `score_tile` on any machine that has `bound_tile`."""
    signature = types.float32(types.float32, types.float32, types.float32)
    return signature, lambda _context, builder, _signature, args: builder.fma(*args)


@emitted
def lowest_bit(_typing: object, mask: types.Type) -> Definition:
    """The position of the lowest set bit."""
    signature = types.int64(types.uint64)
    return signature, lambda _context, builder, _, args: builder.cttz(*args, cgutils.false_bit)


def _opened(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> list[ir.Value]:
    """The arguments, with each array as an `_Array`."""
    return [
        context.make_array(kind)(context, builder, arg) if isinstance(kind, types.Array) else arg
        for kind, arg in zip(signature.args, args, strict=True)
    ]


def _emit_tile(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    panel, columns, ids, start, floors, tile = _opened(context, builder, signature, args)
    chosen = [_entry(builder, ids, place) for place in _places(builder, start, ids.nitems)]
    zeros = [ir.Constant(_VECTOR, None)] * WIDTH
    scores = _products(builder, panel, columns, chosen, zeros, _multiply_add)
    return _flag_rows(builder, scores, ">", floors.data, tile.data)


def _emit_bounds(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    panel, codes, starts, steps, start, floors, tile = _opened(context, builder, signature, args)
    places = _places(builder, start, starts.nitems)
    initial = [_broadcast(builder, _entry(builder, starts, place)) for place in places]
    sums = _products(builder, panel, codes, places, initial, _add_byte_products)
    bounds = []
    for place, totals in zip(places, sums, strict=True):
        step = _broadcast(builder, _entry(builder, steps, place))
        bounds.append([builder.fmul(builder.sitofp(total, _VECTOR), step) for total in totals])
    return _flag_rows(builder, bounds, ">=", floors.data, tile.data)


def _places(builder: ir.IRBuilder, start: ir.Value, count: ir.Value) -> list[ir.Value]:
    """WIDTH numbers from start, none of them past count - 1."""
    last = builder.sub(count, _INT64(1))
    places = [builder.add(start, _INT64(c)) for c in range(WIDTH)]
    return [builder.select(builder.icmp_signed("<", place, last), place, last) for place in places]


def _products(
    builder: ir.IRBuilder,
    panel: _Array,
    columns: _Array,
    chosen: list[ir.Value],
    initial: list[ir.Value],
    accumulate: Callable[..., ir.Value],
) -> list[list[ir.Value]]:
    """VECTORS registers of sums for each chosen column."""
    depth = builder.extract_value(columns.shape, 1)
    starts = [builder.gep(columns.data, [builder.mul(column, depth)]) for column in chosen]
    sums = [
        [cgutils.alloca_once_value(builder, value) for _ in range(VECTORS)] for value in initial
    ]
    with cgutils.for_range(builder, depth) as loop:
        line = builder.gep(panel.data, [builder.mul(loop.index, _INT64(HEIGHT))])
        kind = initial[0].type
        rows = [builder.load(_vector_at(builder, line, v, kind), align=4) for v in range(VECTORS)]
        for column, totals in zip(starts, sums, strict=True):
            entry = _broadcast(builder, builder.load(builder.gep(column, [loop.index])))
            for row, total in zip(rows, totals, strict=True):
                builder.store(accumulate(builder, row, entry, builder.load(total)), total)
    return [[builder.load(total) for total in totals] for totals in sums]


def _flag_rows(
    builder: ir.IRBuilder, scores: list[list[ir.Value]], test: str, floors: ir.Value, tile: ir.Value
) -> ir.Value:
    """One bit for each row, set if its best score passes its floor. If any is, fill the tile."""

    def larger(a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    mask = _INT64(0)
    for v in range(VECTORS):
        best = reduce(larger, (column[v] for column in scores))
        floor = builder.load(_vector_at(builder, floors, v), align=4)
        bits = builder.bitcast(builder.fcmp_ordered(test, best, floor), ir.IntType(LANES))
        mask = builder.or_(mask, builder.shl(builder.zext(bits, _INT64), _INT64(v * LANES)))
    with builder.if_then(builder.icmp_unsigned("!=", mask, _INT64(0))):
        for c, column in enumerate(scores):
            for v, vector in enumerate(column):
                builder.store(vector, _vector_at(builder, tile, c * VECTORS + v), align=4)
    return mask


def _entry(builder: ir.IRBuilder, array: _Array, index: ir.Value) -> ir.Value:
    return builder.load(builder.gep(array.data, [index]))


def _vector_at(
    builder: ir.IRBuilder, data: ir.Value, index: int, kind: ir.Type = _VECTOR
) -> ir.Value:
    return builder.bitcast(builder.gep(data, [_INT64(index * LANES)]), kind.as_pointer())


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(_WORDS, None))


def _multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c. Fusing is not left to LLVM, which could choose differently in two scans."""
    if not FUSED:
        return builder.fadd(builder.fmul(a, b), c)
    return _call(builder, f"llvm.fma.v{LANES}f32", _VECTOR, a, b, c)


def _add_byte_products(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """In each lane, c plus the products of a's four unsigned bytes with b's four signed ones."""
    if BYTE_PRODUCTS == "vnni":
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", _WORDS, c, a, b)
    bytes_ = ir.VectorType(ir.IntType(8), 4 * LANES)
    halves = ir.VectorType(ir.IntType(16), 2 * LANES)
    a_bytes = builder.bitcast(a, bytes_)
    b_bytes = builder.bitcast(b, bytes_)
    pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", halves, a_bytes, b_bytes)
    ones = ir.Constant(halves, [1] * halves.count)
    return builder.add(c, _call(builder, "llvm.x86.avx2.pmadd.wd", _WORDS, pairs, ones))


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)
