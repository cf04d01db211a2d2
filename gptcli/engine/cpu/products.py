"""Every matrix product goes through `matmul`, backward ones too. Sums are always in float32."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, reduce
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.threads import helpers
lazy from gptcli.engine.cpu import bfloat16, kernels  # numba takes longer to load than a look

_TILE_VALUES = 2**19  # weights widened at a time: 2 MB, which stays in the processor's cache
_FEW_ROWS = 12
_WORTH_SHARING, _WORTH_ROUNDING = 2**24, 2**16  # multiplications

in_bfloat16 = ContextVar("in_bfloat16", default=False)  # policy.py sets it


@dataclass(frozen=True)
class Balance:
    """What was rounded is (matrix - mean) · stretch.

    Rounding errs alike all along a row, but an error counts as much as the input that it meets.
    So columns whose inputs are large are stretched, and keep more of their digits.
    """

    mean: Array  # [in]
    stretch: Array  # [in]


@dataclass(frozen=True)
class Packed:
    """A matrix laid out for the kernel that writes text, which reads it as it is stored."""

    values: Array  # [out, in], contiguous: float32, float16, bfloat16 or int8
    scales: Array  # [out]: what one step of an int8 row is worth; otherwise 1
    balance: Balance | None = None

    def __getitem__(self, rows: list[int]) -> Packed:
        return Packed(self.values[rows], self.scales[rows], self.balance)

    @cached_property
    def T(self) -> Transposed:
        return Transposed(self.values, self.scales, kernels.operand(self.values), self.balance)


@dataclass(frozen=True)
class Transposed:
    values: Array
    scales: Array
    operand: Array  # the values, as the kernel takes them
    balance: Balance | None


type Weight = Array | Packed


def matmul(a: Array, b: Array | Transposed) -> Array:
    """a @ b, where b may be weights in the form in which they are stored."""
    if isinstance(b, Transposed):
        if b.balance:
            shift: Array = (a @ b.balance.mean)[:, None]
            return matmul(a / b.balance.stretch, replace(b, balance=None)) + shift
        if in_bfloat16.get() and len(a) > _FEW_ROWS and b.values.itemsize > 1:
            return matmul(a, b.values.T)
        if not kernels.beats_blas(len(a), b.values):
            return matmul(a, b.values.T) * b.scales
        y: Array = kernels.multiply(a, b.operand, b.scales)
        return y
    multiply: Callable[..., Array] = np.matmul
    if in_bfloat16.get() and _can_round(a, b):
        multiply, carrier = _rounding_product(b.dtype)
        b = b.view(carrier)
    elif not _suits_blas(b):
        multiply = _widening_as_it_goes
    if (team := helpers.get()) is None or a.ndim != 2 or a.size * b.shape[1] < _WORTH_SHARING:
        return multiply(a, b, order="C") if multiply is not np.matmul else a @ b

    y = np.empty((len(a), b.shape[1]), np.result_type(a, b))
    edges, every = np.linspace(0, max(y.shape), team.size + 1).astype(int), slice(None)
    parts = map(slice, edges, edges[1:])
    shares = [(part, every) if len(a) > b.shape[1] else (every, part) for part in parts]
    team.one_each(lambda at: multiply(a[at[0]], b[:, at[1]], out=y[at]), shares)
    return y


def _can_round(a: Array, b: Array) -> bool:
    if type(a) is not np.ndarray or a.itemsize != 4 or not 2 <= (size := b.itemsize) <= 4:
        return False
    is_worth_it = size == 2 or (a.shape[-2] > _FEW_ROWS and a.size * b.shape[-1] > _WORTH_ROUNDING)
    return is_worth_it and 4 in a.strides[-2:] and size in b.strides[-2:]


@cache
def _rounding_product(stored: np.dtype[Any]) -> tuple[Callable[..., Array], np.dtype[Any]]:
    carrier = np.dtype(np.uint16) if stored.name == "bfloat16" else stored
    return bfloat16.product(carrier.char), carrier


def _widening_as_it_goes(a: Array, b: Array, out: Array | None = None, order: Any = "C") -> Array:
    """A part of b at a time, in the order in which it is stored, so that it stays in cache."""
    if b.flags.c_contiguous and len(a) <= _FEW_ROWS and out is None:  # few sums to add up
        step = max(_TILE_VALUES // 8 // b.shape[1], 1)
        parts = (slice(start, start + step) for start in range(0, len(b), step))
        return reduce(np.add, (a[:, part] @ widened(b[part]) for part in parts))
    y = np.empty_like(a, order=order, shape=(len(a), b.shape[1])) if out is None else out
    for columns in _tiles(b.T):
        np.matmul(a, widened(b[:, columns]), out=y[:, columns])
    return y


def column_sums(x: Array) -> Array:
    """[..., width] → [width]. As a product with ones it runs in BLAS, outside Python's lock."""
    rows = x.reshape(-1, x.shape[-1])
    sums: Array = np.dot(_ones(len(rows), x.dtype), rows)
    return sums


def pack(matrix: Array, *, int8: bool = False, input_sizes: Array | None = None) -> Packed:
    """`input_sizes` says how large each input usually is, which makes int8 more exact."""
    scales = np.ones(len(matrix), np.float32)
    if not int8:
        return Packed(np.require(matrix, requirements=["C", "A"]), scales)
    values = np.empty(matrix.shape, np.int8)
    balance = None if input_sizes is None else _balance(matrix, input_sizes)
    for rows in _tiles(matrix):
        tile = widened(matrix[rows])
        if balance:
            tile = (tile - balance.mean) * balance.stretch
        scales[rows] = np.maximum(np.abs(tile).max(axis=1), 1e-30) / 127
        values[rows] = np.rint(tile / scales[rows, None])
    return Packed(values, scales, balance)


def _balance(matrix: Array, input_sizes: Array) -> Balance:
    """Half way between the inputs' sizes and the weights', as in SmoothQuant."""
    sample = widened(matrix[:: len(matrix) // 4096 + 1])
    inputs, weights = (x + 1e-3 * x.mean() + 1e-12 for x in (input_sizes, sample.std(axis=0)))
    return Balance(sample.mean(axis=0), np.sqrt(inputs / weights))


def widened(weight: Weight) -> Array:
    """The weights as BLAS wants them. No copy is made if they already are."""
    if isinstance(weight, Packed):
        wide, balance = widened(weight.values) * weight.scales[:, None], weight.balance
        return wide / balance.stretch + balance.mean if balance else wide
    if _suits_blas(weight):
        return weight
    if weight.dtype.name == "bfloat16":  # the top half of a float32; `astype` takes thrice as long
        bits: Array = np.left_shift(weight.view(np.uint16), 16, dtype=np.uint32)
        return bits.view(np.float32)
    return weight.astype(np.float32)


def _suits_blas(array: Array) -> bool:
    return array.itemsize >= 4 and array.flags.aligned  # GPT-2's file is not aligned


def _tiles(matrix: Array) -> list[slice]:
    if not matrix.flags.c_contiguous:  # stored as [in, out], so its rows are scattered
        return [slice(None)]
    step = max(_TILE_VALUES // matrix.shape[1], 512)
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


_ones = lru_cache(maxsize=16)(np.ones)
