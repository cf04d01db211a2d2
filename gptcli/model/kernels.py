"""Multiplying by 16- and 8-bit weights, widened in registers. BLAS has no such routine."""

import threading
from typing import Any

import ml_dtypes
import numpy as np
from llvmlite import binding, ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from gptcli.model.arrays import Array
from gptcli.replay import call_recorded
from gptcli.threads import in_team

# numba has no 16-bit floats, so their bits travel as integers: unsigned for bfloat16.
_CARRIERS = {np.dtype(ml_dtypes.bfloat16): np.uint16, np.dtype(np.float16): np.int16}

# The floats in one of this processor's registers, and how many rows of x its registers can serve.
_FEATURES = binding.get_host_cpu_features()
_LANES, _TALL = (16, 6) if _FEATURES.get("avx512f") else (8, 3) if _FEATURES.get("avx") else (4, 4)
_BLOCK = 12  # groups of four weight rows that stay in the cache while all of x goes by
_every_core = threading.Lock()


def operand(matrix: Array) -> Array:
    """The matrix as `multiply` takes it."""
    view = matrix.view(_CARRIERS.get(matrix.dtype, matrix.dtype))
    view.flags.writeable = False  # as mapped weights are, so that one compiled version serves all
    return view


def beats_blas(rows: int) -> bool:
    """With many rows and few registers, it pays to widen the weights once and call BLAS.

    That holds only in a team: elsewhere BLAS would have one core, and the kernel all of them.
    """
    return rows < 64 or _LANES == 16 or not in_team.get()


def multiply(x: Array, matrix: Array, scales: Array) -> Array:
    """x · matrixᵀ · scales: [rows, in] × [out, in] → [rows, out]."""
    x = np.asanyarray(x, order="C")
    y = np.empty_like(x, order="C", shape=(len(x), len(matrix)))
    call_recorded(_multiply_into, y, x, matrix, scales)
    return y


def _multiply_into(y: Array, x: Array, matrix: Array, scales: Array) -> None:
    blocks = -(-len(matrix) // (4 * _BLOCK))
    if in_team.get():
        _blocks(x, matrix, scales, y, 0, blocks)
    else:
        with _every_core:  # some of numba's thread pools crash if two callers share them
            _blocks_on_every_core(x, matrix, scales, y, blocks)


@njit(parallel=True, nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _blocks_on_every_core(x: Array, matrix: Array, scales: Array, y: Array, blocks: int) -> None:
    for block in prange(blocks):
        _blocks(x, matrix, scales, y, np.int64(block), np.int64(block) + 1)


@njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _blocks(x: Array, matrix: Array, scales: Array, y: Array, start: int, stop: int) -> None:
    last = len(matrix) - 1
    quarter = last // 4 + 1
    for first in range(start * _BLOCK, stop * _BLOCK, _BLOCK):
        row = 0
        while row < len(x):
            height = _TALL if len(x) - row >= _TALL else min(len(x) - row, 2)
            for a in range(first, min(first + _BLOCK, quarter)):
                # One row from each quarter of the matrix makes four straight runs through
                # memory, which the processor can fetch ahead of time.
                b, c, d = a + quarter, a + 2 * quarter, a + 3 * quarter
                four = a, min(b, last), min(c, last), min(d, last)
                if height == _TALL:
                    _tile(x, matrix, scales, y, row, four, _TALL)
                elif height == 2:
                    _tile(x, matrix, scales, y, row, four, 2)
                else:
                    _tile(x, matrix, scales, y, row, four, 1)
            row += height


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _tile(
    _typing: Any, x: Any, matrix: Any, scales: Any, y: Any, row: Any, four: Any, height: Any
) -> Any:
    """`height` rows of x times four rows of weights. All the sums stay in registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], values, strict=False)
        ]

        def place(array: int, *index: Any) -> Any:
            kind = signature.args[array]
            return cgutils.get_item_pointer(context, builder, kind, arrays[array], index)

        rows = [builder.add(values[4], values[4].type(n)) for n in range(height.literal_value)]
        columns = cgutils.unpack_tuple(builder, values[5])
        width = builder.extract_value(arrays[0].shape, 1)
        whole = builder.and_(width, width.type(-_LANES))

        def products(start: Any, stop: Any, lanes: int) -> list[Any]:
            """For each row of x and of weights, `lanes` partial sums."""
            zeros = ir.VectorType(ir.FloatType(), lanes)(None)
            sums = [[cgutils.alloca_once_value(builder, zeros) for _ in columns] for _ in rows]
            with cgutils.for_range_slice(builder, start, stop, width.type(lanes)) as (i, _):
                inputs = [_widened(builder, place(0, each, i), x.dtype, lanes) for each in rows]
                for n, column in enumerate(columns):
                    weights = _widened(builder, place(1, column, i), matrix.dtype, lanes)
                    if len(rows) == 1:
                        _fetch_ahead(builder, place(1, column, i))
                    for each, own in zip(inputs, sums, strict=True):
                        product = builder.fmul(each, weights, flags=["contract"])
                        more = builder.fadd(builder.load(own[n]), product, flags=["contract"])
                        builder.store(more, own[n])
            return [_totals(builder, list(map(builder.load, own))) for own in sums]

        most, rest = products(width.type(0), whole, _LANES), products(whole, width, 1)
        factors = [builder.load(place(2, column)) for column in columns]
        for each, totals in zip(rows, map(builder.fadd, most, rest), strict=True):
            for n, column in enumerate(columns):
                total = builder.extract_element(totals, ir.IntType(32)(n))
                builder.store(builder.fmul(total, factors[n]), place(3, each, column))

    return types.void(x, matrix, scales, y, types.int64, four, height), emit


def _fetch_ahead(builder: Any, place: Any) -> None:
    """Ask early for weights that are read once, and keep them from pushing Python out of cache."""
    word = ir.IntType(32)
    ahead = builder.gep(builder.bitcast(place, cgutils.voidptr_t), [word(2048)])
    kind = ir.FunctionType(ir.VoidType(), [ahead.type, word, word, word])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(prefetch, [ahead, word(0), word(0), word(1)])  # to read, once, as data


def _widened(builder: Any, place: Any, stored: Any, lanes: int) -> Any:
    """`lanes` stored numbers as float32."""

    def vector(of: Any) -> Any:
        return ir.VectorType(of, lanes)

    floats, words = vector(ir.FloatType()), vector(ir.IntType(32))
    bits = vector(ir.IntType(stored.bitwidth))
    bits = builder.load(builder.bitcast(place, bits.as_pointer()), align=1, typ=bits)
    if stored == types.uint16:  # bfloat16 is the top half of a float32
        return builder.bitcast(builder.shl(builder.zext(bits, words), words([16] * lanes)), floats)
    if stored == types.int16:
        return builder.fpext(builder.bitcast(bits, vector(ir.HalfType())), floats)
    return builder.sitofp(bits, floats) if stored == types.int8 else builder.bitcast(bits, floats)


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """One vector that holds the sum of each of these: join them, then add neighbours in pairs."""

    def picked(first: Any, second: Any, lanes: range) -> Any:
        indices = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return builder.shuffle_vector(first, second, indices)

    count = len(vectors)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [picked(a, b, range(2 * a.type.count)) for a, b in pairs]
    (joined,) = vectors
    while (size := joined.type.count) > count:
        joined = builder.fadd(*(picked(joined, joined, range(odd, size, 2)) for odd in (0, 1)))
    return joined
