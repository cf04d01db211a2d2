"""Multiplying by 16- and 8-bit weights, widened in registers. BLAS has no such routine."""

import threading
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from llvmlite import ir
from numba import config, njit, prange, set_num_threads, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload

from gptcli.arrays import Array
from gptcli.cores import after_fork, free_cores
from gptcli.engine.cpu.replay import call_recorded
from gptcli.engine.cpu.threads import in_team

# numba has no 16-bit floats, so their bits travel as integers: unsigned for bfloat16.
_CARRIERS = {np.dtype(ml_dtypes.bfloat16): np.uint16, np.dtype(np.float16): np.int16}

# The floats in one of this processor's registers, and how many rows of x its registers can serve.
_SYSTEM, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
_LANES, _TALL = (16, 6) if "+avx512f" in _FEATURES else (8, 3) if "+avx" in _FEATURES else (4, 4)
_HAS_FLOAT16 = "+f16c" in _FEATURES or not _SYSTEM.startswith("x86")
_BLOCK = 12  # groups of four weight rows that stay in the cache while all of x goes by
_WORD, _FLOAT = ir.IntType(32), ir.FloatType()
_every_core = threading.Lock()  # some of numba's thread pools crash if two callers share them
after_fork(lambda: _every_core.acquire(blocking=False))  # and OpenMP's does not survive a fork
_pool = threading.local()


def _compiled(**options: bool) -> Callable[[Callable[..., None]], Any]:
    def compile_and_cache(function: Callable[..., None]) -> Any:
        try:
            return njit(function, nogil=True, cache=True, **options)
        except RuntimeError:  # there is no folder that can be written
            return njit(function, nogil=True, **options)

    return compile_and_cache


def operand(matrix: Array) -> Array:
    """The matrix as `multiply` takes it."""
    view = matrix.view(_CARRIERS.get(matrix.dtype, matrix.dtype))
    view.flags.writeable = False  # as mapped weights are, so that one compiled version serves all
    return view


def beats_blas(rows: int, matrix: Array) -> bool:
    """With many rows and few registers, it pays to widen floats once and call BLAS.

    That holds only in a team: elsewhere BLAS would have one core, and the kernel all of them.
    """
    return rows < 64 or _LANES == 16 or matrix.itemsize == 1 or not in_team.get()


def multiply(x: Array, matrix: Array, scales: Array) -> Array:
    """x · matrixᵀ · scales: [rows, in] × [out, in] → [rows, out]."""
    if x.dtype != np.float32 or not x.flags.c_contiguous:
        x = x.astype(np.float32, order="C")
    y = np.empty_like(x, order="C", shape=(len(x), len(matrix)))
    call_recorded(_multiply if in_team.get() else _multiply_on_free_cores, x, matrix, scales, y)
    return y


def _multiply_on_free_cores(x: Array, matrix: Array, scales: Array, y: Array) -> None:
    cores = min(free_cores(), config.NUMBA_NUM_THREADS)
    if cores == 1 or not _every_core.acquire(blocking=False):
        _multiply(x, matrix, scales, y)
        return
    try:
        if getattr(_pool, "size", None) != cores:
            set_num_threads(cores)
            _pool.size = cores
        _multiply_in_parallel(x, matrix, scales, y)
    finally:
        _every_core.release()


@_compiled()
def _multiply(x: Array, matrix: Array, scales: Array, y: Array) -> None:
    values, steps = _to_suit(x, matrix)
    for first in range(0, (len(matrix) + 3) // 4, _BLOCK):
        _block(values, matrix, steps, scales, y, first)


@_compiled(parallel=True)
def _multiply_in_parallel(x: Array, matrix: Array, scales: Array, y: Array) -> None:
    values, steps = _to_suit(x, matrix)
    for block in prange(-(-len(matrix) // (4 * _BLOCK))):
        _block(values, matrix, steps, scales, y, np.int64(block) * _BLOCK)


def _to_suit(x: Array, matrix: Array) -> tuple[Array, Array]:
    """x as 16-bit whole numbers, and what one step is worth in each row."""
    # Each lane adds up its share of a row's products, and that sum must fit in 32 bits.
    most = min(2**15 - 1, (2**31 - 1) // (127 * (x.shape[1] // _LANES + 2 * _LANES)))
    values, steps = np.empty(x.shape, np.int16), np.empty(len(x), np.float32)
    for row in range(len(x)):
        # Without their signs, floats are in the order of their bits, and NaN comes last.
        top, bits = np.int32(0), x[row].view(np.int32)
        for i in range(len(bits)):
            top = max(top, np.int32(bits[i] & 0x7FFFFFFF))
        steps[row] = np.int32(top).view(np.float32) / most + 1e-30
        per_step = np.float32(1) / steps[row]
        for i in range(len(bits)):
            values[row, i] = np.rint(x[row, i] * per_step)
    return values, steps


@overload(_to_suit)  # type: ignore[untyped-decorator]
def _rounded_only_for_int8(x: Array, matrix: Array) -> Any:
    """Whole numbers multiply twice as fast as floats. Exact weights get x as it is."""

    def unchanged(x: Array, matrix: Array) -> tuple[Array, Array]:
        return x, np.ones(len(x), np.float32)

    return _to_suit if matrix.dtype == types.int8 else unchanged


@_compiled()
def _block(x: Array, matrix: Array, steps: Array, scales: Array, y: Array, first: int) -> None:
    row, last = 0, len(matrix) - 1
    quarter = last // 4 + 1
    while row < len(x):
        height = _TALL if len(x) - row >= _TALL else min(len(x) - row, 2)
        for a in range(first, min(first + _BLOCK, quarter)):
            # One row from each quarter of the matrix makes four straight runs through
            # memory, which the processor can fetch ahead of time.
            b, c, d = a + quarter, a + 2 * quarter, a + 3 * quarter
            four = a, min(b, last), min(c, last), min(d, last)
            if height == _TALL:
                _tile(x, matrix, steps, scales, y, row, four, _TALL)
            elif height == 2:
                _tile(x, matrix, steps, scales, y, row, four, 2)
            else:
                _tile(x, matrix, steps, scales, y, row, four, 1)
        row += height


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _tile(
    _: Any, x: Any, matrix: Any, steps: Any, scales: Any, y: Any, row: Any, four: Any, height: Any
) -> Any:
    """`height` rows of x times four rows of weights. All the sums stay in registers."""
    whole_numbers = matrix.dtype == types.int8
    number, stride = (_WORD, 2 * _LANES) if whole_numbers else (_FLOAT, _LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:5], values, strict=False)
        ]

        def place(array: int, *index: Any) -> Any:
            kind = signature.args[array]
            return cgutils.get_item_pointer(context, builder, kind, arrays[array], index)

        def read(array: int, row: Any, start: Any, count: int) -> Any:
            stored = signature.args[array].dtype
            bits = ir.VectorType(ir.IntType(stored.bitwidth), count)
            at = builder.bitcast(place(array, row, start), bits.as_pointer())
            loaded = builder.load(at, align=1, typ=bits)
            if whole_numbers:
                return builder.sext(loaded, ir.VectorType(_WORD, count))
            return _widened(builder, loaded, stored)

        rows = [builder.add(values[5], values[5].type(n)) for n in range(height.literal_value)]
        columns = cgutils.unpack_tuple(builder, values[6])
        width = builder.extract_value(arrays[0].shape, 1)
        even = builder.and_(width, width.type(-stride))

        def products(start: Any, stop: Any, count: int) -> list[Any]:
            """For each row of x, its four sums, taking `count` numbers at a time."""
            zeros = ir.VectorType(number, min(count, _LANES))(None)
            sums = [[cgutils.alloca_once_value(builder, zeros) for _ in columns] for _ in rows]
            with cgutils.for_range_slice(builder, start, stop, width.type(count)) as (i, _):
                inputs = [read(0, each, i, count) for each in rows]
                for n, column in enumerate(columns):
                    weights = read(1, column, i, count)
                    if len(rows) == 1:
                        _fetch_ahead(builder, place(1, column, i))
                    for each, own in zip(inputs, sums, strict=True):
                        more = _plus_product(builder, builder.load(own[n]), each, weights)
                        builder.store(more, own[n])
            return [_totals(builder, list(map(builder.load, own))) for own in sums]

        most, rest = products(width.type(0), even, stride), products(even, width, 1)
        factors = [builder.load(place(3, column)) for column in columns]
        for each, totals in zip(rows, map(builder.fadd, most, rest), strict=True):
            step = builder.load(place(2, each))
            for n, column in enumerate(columns):
                total = builder.fmul(builder.extract_element(totals, _WORD(n)), factors[n])
                builder.store(builder.fmul(total, step), place(4, each, column))

    return types.void(x, matrix, steps, scales, y, types.int64, four, height), emit


def _fetch_ahead(builder: Any, place: Any) -> None:
    """Ask early for weights that are read once, and keep them from pushing Python out of cache."""
    ahead = builder.gep(builder.bitcast(place, cgutils.voidptr_t), [_WORD(2048)])
    kind = ir.FunctionType(ir.VoidType(), [ahead.type, _WORD, _WORD, _WORD])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(prefetch, [ahead, _WORD(0), _WORD(0), _WORD(1)])  # to read, once, as data


def _widened(builder: Any, bits: Any, stored: Any) -> Any:
    """The bits of stored floats, as float32."""
    count = bits.type.count
    floats, words = ir.VectorType(_FLOAT, count), ir.VectorType(_WORD, count)
    if stored == types.int16 and _HAS_FLOAT16:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), count)), floats)
    if stored == types.int16:  # move sign and number into place, then mend the exponent's bias
        moved = builder.shl(builder.sext(bits, words), words([13] * count))
        moved = builder.and_(moved, words([0x8FFFE000 - 2**32] * count))
        return builder.fmul(builder.bitcast(moved, floats), floats([2.0**112] * count))
    if stored == types.uint16:  # bfloat16 is the top half of a float32
        bits = builder.shl(builder.zext(bits, words), words([16] * count))
    return builder.bitcast(bits, floats)


def _plus_product(builder: Any, total: Any, first: Any, second: Any) -> Any:
    if total.type.element == _FLOAT:
        product = builder.fmul(first, second, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])
    product = builder.mul(first, second)
    if product.type != total.type:  # multiplying and adding neighbours is one instruction
        product = builder.add(*_neighbours(builder, product))
    return builder.add(total, product)


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """One vector that holds the sum of each of these: join them, then add neighbours in pairs."""
    count = len(vectors)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_picked(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    (joined,) = vectors
    if joined.type.element == _WORD:
        joined = builder.sitofp(joined, ir.VectorType(_FLOAT, joined.type.count))
    while joined.type.count > count:
        joined = builder.fadd(*_neighbours(builder, joined))
    return joined


def _neighbours(builder: Any, vector: Any) -> list[Any]:
    return [_picked(builder, vector, vector, range(odd, vector.type.count, 2)) for odd in (0, 1)]


def _picked(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_WORD, len(lanes))(list(lanes)))
