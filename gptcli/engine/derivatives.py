"""The derivatives of NumPy's everyday functions, by name.

Each entry gets the result y and the call's arguments. For each argument in turn it gives a
function from dy, the gradient with respect to y, to the gradient with respect to that argument.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.products import column_sums, matmul

Rules = Sequence[Callable[[Any], Any]]
Derivative = Callable[..., Rules]

# Their results do not change when their arguments change a little.
FLAT = frozenset(
    {"greater", "greater_equal", "less", "less_equal", "equal", "not_equal", "isfinite", "isnan"}
    | {"sign", "floor", "ceil", "argmax", "argmin", "argsort", "zeros_like", "ones_like", "shape"}
)


def sum_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """A value that was broadcast was used many times, so its gradient is the sum over the uses."""
    if len(shape) == 1 < gradient.ndim and shape[0] == gradient.shape[-1]:
        return column_sums(gradient)
    if extra := gradient.ndim - len(shape):
        gradient = gradient.sum(axis=tuple(range(extra)))
    axes = tuple(axis for axis in range(-len(shape), 0) if shape[axis] != gradient.shape[axis])
    return gradient.sum(axis=axes, keepdims=True) if axes else gradient


def _sum(y: Array, x: Array, axis: Any = None, *, keepdims: bool = False) -> Rules:
    shape, has_axes = x.shape, keepdims or axis is None
    return [lambda dy: np.broadcast_to(dy if has_axes else np.expand_dims(dy, axis), shape)]


def _mean(y: Array, x: Array, axis: Any = None, *, keepdims: bool = False) -> Rules:
    spread = _sum(y, x, axis, keepdims=keepdims)[0]
    count = x.shape[axis] if isinstance(axis, int) else x.size // y.size
    return [lambda dy: spread(dy / count)]


def _extreme(y: Array, x: Array, axis: Any = None, *, keepdims: bool = False) -> Rules:
    """It goes to the largest, or is shared among those that tie."""
    spread = _sum(y, x, axis, keepdims=keepdims)[0]

    def rule(dy: Array) -> Any:
        chosen = np.where(x == spread(y), np.float32(1), np.float32(0))
        return chosen * spread(dy) / chosen.sum(axis=axis, keepdims=True)

    return [rule]


def _variance(y: Array, x: Array, axis: Any = None, *, keepdims: bool = False) -> Rules:
    spread = _mean(y, x, axis, keepdims=keepdims)[0]
    return [lambda dy: spread(2 * dy) * (x - x.mean(axis=axis, keepdims=True))]


def _deviation(y: Array, x: Array, axis: Any = None, *, keepdims: bool = False) -> Rules:
    rule = _variance(y, x, axis, keepdims=keepdims)[0]
    return [lambda dy: rule(dy / (2 * y))]


def _matmul(y: Array, a: Array, b: Array) -> Rules:
    if a.ndim < 2 or b.ndim < 2:
        return []
    return [lambda dy: matmul(dy, b.mT), lambda dy: matmul(a.mT, dy)]


def _index(y: Array, x: Array, index: Any) -> Rules:
    def rule(dy: Array) -> Array:
        np.add.at(dx := np.zeros(x.shape, dy.dtype), index, dy)  # a repeated index adds up
        return dx

    return [rule]


def _reshape(y: Array, x: Array, *_: Any, shape: Any = None, axis: Any = None) -> Rules:
    before = x.shape
    return [lambda dy: dy.reshape(before)]


def _transpose(y: Array, x: Array, *axes: Any) -> Rules:
    order = np.argsort(np.ravel(axes) % x.ndim) if axes else None
    return [lambda dy: dy.transpose(order)]


def _concatenate(y: Array, parts: Sequence[Array], axis: int = 0) -> Rules:
    ends = np.cumsum([np.shape(part)[axis] for part in parts])[:-1]
    return [lambda dy, n=n: np.split(dy, ends, axis)[n] for n in range(len(parts))]


def same(dy: Array) -> Array:
    return dy


DERIVATIVES: dict[str, Derivative] = {
    "add": lambda y, a, b: [same, same],
    "subtract": lambda y, a, b: [same, np.negative],
    "multiply": lambda y, a, b: [lambda dy: dy * b, lambda dy: dy * a],
    "divide": lambda y, a, b: [lambda dy: dy / b, lambda dy: -(dy * y) / b],
    "negative": lambda y, x: [np.negative],
    "power": lambda y, x, p: [lambda dy: dy * p * x ** (p - 1), lambda dy: dy * y * np.log(x)],
    "square": lambda y, x: [lambda dy: 2 * dy * x],
    "sqrt": lambda y, x: [lambda dy: dy / (2 * y)],
    "absolute": lambda y, x: [lambda dy: dy * np.sign(x)],
    "exp": lambda y, x: [lambda dy: dy * y],
    "expm1": lambda y, x: [lambda dy: dy * (y + 1)],
    "log": lambda y, x: [lambda dy: dy / x],
    "log1p": lambda y, x: [lambda dy: dy / (1 + x)],
    "log2": lambda y, x: [lambda dy: dy / (x * math.log(2))],
    "logaddexp": lambda y, a, b: [lambda dy: dy * np.exp(a - y), lambda dy: dy * np.exp(b - y)],
    "sin": lambda y, x: [lambda dy: dy * np.cos(x)],
    "cos": lambda y, x: [lambda dy: -dy * np.sin(x)],
    "tanh": lambda y, x: [lambda dy: dy * (1 - y * y)],
    "maximum": lambda y, a, b: [lambda dy: dy * (a > b), lambda dy: dy * (a <= b)],
    "minimum": lambda y, a, b: [lambda dy: dy * (a < b), lambda dy: dy * (a >= b)],
    "clip": lambda y, x, low, high: [lambda dy: dy * (x == y)],
    "where": lambda y, chosen, a, b: [
        np.zeros_like,
        lambda dy: np.where(chosen, dy, 0),
        lambda dy: np.where(chosen, 0, dy),
    ],
    "sum": _sum,
    "mean": _mean,
    "max": _extreme,
    "min": _extreme,
    "var": _variance,
    "std": _deviation,
    "matmul": _matmul,
    "getitem": _index,
    "reshape": _reshape,
    "expand_dims": _reshape,
    "squeeze": _reshape,
    "swapaxes": lambda y, x, a, b: [lambda dy: dy.swapaxes(a, b)],
    "transpose": _transpose,
    "broadcast_to": lambda y, x, shape: [same],
    "concatenate": _concatenate,
    "copy": lambda y, x: [same],
    "astype": lambda y, x, dtype, copy=True: [same] * (y.dtype.kind == "f"),
}
