"""Multiplying by weights in the form in which they are stored. Sums are always in float32."""

from dataclasses import dataclass
from functools import cache
from types import ModuleType

import numpy as np

from gptcli.model.arrays import Array

_TILE_VALUES = 2**19  # weights widened at a time: 2 MB, which stays in the processor's cache
_KERNEL_ROWS = 24  # from here on BLAS wins, even though it must widen the weights first


@dataclass(frozen=True)
class Packed:
    """A matrix laid out for decoding, where the time goes into reading the weights."""

    values: Array  # [out, in], contiguous: float32, float16, bfloat16 or int8
    scales: Array | None = None  # [out]: what one step of an int8 row is worth

    def __getitem__(self, rows: list[int]) -> "Packed":
        return Packed(self.values[rows], None if self.scales is None else self.scales[rows])


def pack(matrix: Array, *, int8: bool = False) -> Packed:
    if not int8:
        return Packed(np.require(matrix, requirements=["C", "A"]))
    values, scales = np.empty(matrix.shape, np.int8), np.empty(len(matrix), np.float32)
    for rows in _tiles(matrix):
        tile = widened(matrix[rows])
        scales[rows] = np.maximum(np.abs(tile).max(axis=1), 1e-30) / 127
        values[rows] = np.rint(tile / scales[rows, None])
    return Packed(values, scales)


def widened(weight: Array | Packed) -> Array:
    """The weights as BLAS wants them. No copy is made if they already are."""
    if isinstance(weight, Packed):
        values = widened(weight.values)
        return values if weight.scales is None else values * weight.scales[:, None]
    return weight if _suits_blas(weight) else weight.astype(np.float32)


def times_transposed(x: Array, weight: Array | Packed) -> Array:
    """[rows, in] × [out, in] → [rows, out]."""
    if not isinstance(weight, Packed):
        return _with_blas(x, weight)
    if len(x) < _KERNEL_ROWS:
        y: Array = _kernels().multiply(x, weight.values)
    else:
        y = _with_blas(x, weight.values)
    if weight.scales is not None:
        y *= weight.scales
    return y


def _with_blas(x: Array, matrix: Array) -> Array:
    y = np.empty((len(x), len(matrix)), x.dtype)
    if _suits_blas(matrix):
        return np.matmul(x, matrix.T, out=y)
    for rows in _tiles(matrix):
        np.matmul(x, widened(matrix[rows]).T, out=y[:, rows])
    return y


def _suits_blas(array: Array) -> bool:
    return array.itemsize >= 4 and array.flags.aligned  # GPT-2's file is not aligned


def _tiles(matrix: Array) -> list[slice]:
    if not matrix.flags.c_contiguous:  # stored as [in, out], so its rows are scattered
        return [slice(None)]
    step = max(_TILE_VALUES // matrix.shape[1], 512)
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


@cache
def _kernels() -> ModuleType:
    """Importing numba takes longer than a whole quick look, so only decoding does it."""
    from gptcli.model import kernels

    return kernels
