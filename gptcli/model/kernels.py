"""Matrix times a few vectors, with the weights widened in registers. BLAS has no such routine."""

from typing import Any

import ml_dtypes
import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic

from gptcli.model.arrays import Array

# numba has no 16-bit floats, so their bits travel as integers: unsigned for bfloat16.
_CARRIERS = {np.dtype(ml_dtypes.bfloat16): np.uint16, np.dtype(np.float16): np.int16}


def multiply(x: Array, matrix: Array) -> Array:
    """[rows, in] × [out, in] → [rows, out]."""
    y = np.empty((len(x), len(matrix)), np.float32)
    _multiply(np.ascontiguousarray(x), matrix.view(_CARRIERS.get(matrix.dtype, matrix.dtype)), y)
    return y


@intrinsic  # type: ignore[untyped-decorator]
def _widen(_typing: Any, stored: Any) -> Any:
    """One stored weight as a float32."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (bits,), word, single = arguments, ir.IntType(32), ir.FloatType()
        if stored == types.uint16:  # bfloat16 is the top half of a float32
            return builder.bitcast(builder.shl(builder.zext(bits, word), word(16)), single)
        if stored == types.int16:
            return builder.fpext(builder.bitcast(bits, ir.HalfType()), single)
        return builder.sitofp(bits, single) if stored == types.int8 else bits

    return types.float32(stored), emit


@njit(parallel=True, fastmath={"reassoc", "contract"}, nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _multiply(x: Array, matrix: Array, y: Array) -> None:
    last = len(matrix) - 1
    quarter = last // 4 + 1
    # Four rows of weights at once share each load of x. Taking one from each quarter of the
    # matrix makes four straight runs through memory, which the processor can fetch ahead of time.
    for index in prange(quarter):
        a: Any = np.int64(index)
        b, c, d = min(a + quarter, last), min(a + 2 * quarter, last), min(a + 3 * quarter, last)
        for row in range(len(x)):
            sum_a = sum_b = sum_c = sum_d = np.float32(0)
            for i in range(x.shape[1]):
                sum_a += x[row, i] * _widen(matrix[a, i])
                sum_b += x[row, i] * _widen(matrix[b, i])
                sum_c += x[row, i] * _widen(matrix[c, i])
                sum_d += x[row, i] * _widen(matrix[d, i])
            y[row, a], y[row, b], y[row, c], y[row, d] = sum_a, sum_b, sum_c, sum_d
