"""Multiplying by weights in the form in which they are stored. Sums are always in float32."""

from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType

import numpy as np

from gptcli.model.arrays import Array
from gptcli.threads import helpers

_TILE_VALUES = 2**19  # weights widened at a time: 2 MB, which stays in the processor's cache
_WORTH_SHARING = 2**24  # multiplications


@dataclass(frozen=True)
class Packed:
    """A matrix laid out for the kernel that writes text, which reads it as it is stored."""

    values: Array  # [out, in], contiguous: float32, float16, bfloat16 or int8
    scales: Array  # [out]: what one step of an int8 row is worth; otherwise 1

    def __getitem__(self, rows: list[int]) -> "Packed":
        return Packed(self.values[rows], self.scales[rows])

    @cached_property
    def operand(self) -> Array:
        operand: Array = _kernels().operand(self.values)
        return operand


def pack(matrix: Array, *, int8: bool = False) -> Packed:
    scales = np.ones(len(matrix), np.float32)
    if not int8:
        return Packed(np.require(matrix, requirements=["C", "A"]), scales)
    values = np.empty(matrix.shape, np.int8)
    for rows in _tiles(matrix):
        tile = widened(matrix[rows])
        scales[rows] = np.maximum(np.abs(tile).max(axis=1), 1e-30) / 127
        values[rows] = np.rint(tile / scales[rows, None])
    return Packed(values, scales)


def widened(weight: Array | Packed) -> Array:
    """The weights as BLAS wants them. No copy is made if they already are."""
    if isinstance(weight, Packed):
        return widened(weight.values) * weight.scales[:, None]
    return weight if _suits_blas(weight) else weight.astype(np.float32)


def matmul(a: Array, b: Array) -> Array:
    """[rows, inner] × [inner, columns]. Each thread of a lent team takes a share."""
    team = helpers.get()
    if team is None or a.size * b.shape[1] < _WORTH_SHARING:
        return a @ b
    y = np.empty((len(a), b.shape[1]), np.result_type(a, b))
    by_rows = len(a) > b.shape[1]
    edges = np.linspace(0, y.shape[not by_rows], team.size + 1).astype(int)

    def share(part: slice) -> None:
        if by_rows:
            np.matmul(a[part], b, out=y[part])
        else:
            np.matmul(a, b[:, part], out=y[:, part])

    team.one_each(share, list(map(slice, edges, edges[1:])))
    return y


def times_transposed(x: Array, weight: Array | Packed) -> Array:
    """[rows, in] × [out, in] → [rows, out]."""
    if isinstance(weight, Packed):
        if not _kernels().beats_blas(len(x), weight.values):
            return times_transposed(x, weight.values) * weight.scales
        y: Array = _kernels().multiply(x, weight.operand, weight.scales)
        return y
    if _suits_blas(weight):
        return matmul(x, weight.T)
    y = np.empty_like(x, order="C", shape=(len(x), len(weight)))
    for rows in _tiles(weight):
        np.matmul(x, widened(weight[rows]).T, out=y[:, rows])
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
