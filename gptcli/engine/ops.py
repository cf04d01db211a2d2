"""The operations that model/ is written in, beside NumPy's own arithmetic.

An `@op` is what another engine may answer with a routine of its own, for its own kind of array.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, wraps
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gptcli.arrays import Array, Ids, example
from gptcli.engine.autograd import Op, differentiable
from gptcli.engine.cpu import products
from gptcli.engine.cpu.fusion import fused
from gptcli.engine.cpu.products import Packed, Weight
from gptcli.engine.derivatives import DERIVATIVES, Derivative, Rules
from gptcli.engine.stand_in import Function
from gptcli.errors import GptError, NotNumbers

ENGINES: dict[type, Mapping[str, Function]] = {}  # a kind of array → its ops, by name


def op(formula: Op) -> Op:
    @wraps(formula)
    def run(first: Any, *arguments: Any, **options: Any) -> Any:
        answers = ENGINES.get(type(first))
        return (answers[formula.__name__] if answers else formula)(first, *arguments, **options)

    return cast(Op, run)


def with_derivative(derivative: Derivative, **sample: Any) -> Callable[[Op], Op]:
    """For a formula of one array, whose derivative is quicker when worked out by hand.

    The two are compared once, with `sample` as the other arguments, so they cannot drift apart.
    """

    def decorate(formula: Op) -> Op:
        @cache
        def compare() -> None:
            x, direction = (example(2, 6, seed=n).astype(np.float64) for n in range(2))
            above, y, below = (formula(x + h * direction, **sample) for h in (1e-6, 0, -1e-6))
            dy = example(*y.shape, seed=2).astype(np.float64)
            dx = derivative(y, x, **sample)[0](dy)
            slope = np.vdot(above - below, dy) / 2e-6
            if not math.isclose(np.vdot(dx, direction), slope, rel_tol=1e-4, abs_tol=1e-7):
                raise GptError(f"`{formula.__name__}` no longer fits the derivative beside it.")

        def compared(*arguments: Any, **options: Any) -> Rules:
            compare()
            return derivative(*arguments, **options)

        return differentiable(compared)(formula)

    return decorate


matmul = op(differentiable(DERIVATIVES["matmul"])(products.matmul))
sqrt = op(np.sqrt)
widened = op(products.widened)


@op
def beside(like: Array, array: Array) -> Array:
    """One of NumPy's arrays, on the device that holds `like`."""
    return array


def _linear_derivative(y: Array, x: Array, weight: Weight, bias: Array | None) -> Rules:
    shape, stored = x.shape, widened(weight) if isinstance(weight, Packed) else weight
    return [
        lambda dy: products.matmul(_rows(dy), stored).reshape(shape),
        lambda dy: products.matmul(_rows(dy).T, _rows(x)),
        products.column_sums,
    ]


@op
@differentiable(_linear_derivative)
def linear(x: Array, weight: Weight, bias: Array | None) -> Array:
    """x · weightᵀ + bias: [..., in] → [..., out]."""
    y = products.matmul(_rows(x), weight.T)
    if bias is not None:
        _add_to(y, bias)
    return y.reshape(*x.shape[:-1], -1)


def _lookup_derivative(y: Array, table: Array, ids: Ids) -> Rules:
    def rule(dy: Array) -> Array:
        dtable = np.zeros(table.size, dy.dtype)
        cells = ids[..., None].astype(np.intp) * table.shape[1] + np.arange(table.shape[1])
        np.add.at(dtable, cells.ravel(), dy.ravel())  # repeated ids add up
        return dtable.reshape(table.shape)

    return [rule]


@op
@differentiable(_lookup_derivative)
def lookup(table: Array, ids: Ids) -> Array:
    """One row of the table for each id: [...] → [..., width]."""
    return products.widened(table[ids])


@op
@differentiable(lambda y, x, sizes, axis: [lambda dys: np.concatenate(dys, axis)])
def split(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    """Consecutive parts of these sizes."""
    before, edges = (slice(None),) * (axis % x.ndim), [0]
    for size in sizes:
        edges.append(edges[-1] + size)
    return [x[(*before, slice(start, stop))] for start, stop in pairwise(edges)]


@differentiable(lambda y, x: [lambda dy: dy * y * (1 - y)])
def sigmoid(x: Array) -> Array:
    y: Array = 1 / (1 + np.exp(-x))
    return y


# NumPy has no erf. The logit of Φ is x times this polynomial in x², to within float32 rounding.
_LOGIT_OF_CDF = (
    3.618728244e-9,
    -2.672938103e-7,
    7.946227593e-6,
    -1.105558918e-4,
    -6.590949281e-5,
    7.266782265e-2,
    1.595768985,
)


def normal_cdf(x: Array) -> Array:
    """Φ(x): the probability that a standard normal variable is below x."""
    square, polynomial = x * x, cast(Array, _LOGIT_OF_CDF[0])
    for coefficient in _LOGIT_OF_CDF[1:]:
        polynomial = polynomial * square + coefficient
    return sigmoid(x * polynomial)


@lru_cache(maxsize=64)
def upper_triangle(rows: int, columns: int, value: float) -> Array:
    """`value` above the diagonal that ends in the last corner, and 0 elsewhere.

    Each row is a view into one line of numbers, so it takes no memory to speak of.
    """
    line = np.repeat(np.array([0, value], np.float32), [columns, rows - 1])
    return sliding_window_view(line, columns)[::-1]


@op
def keep_mask(like: Array, rate: float, random: np.random.Generator) -> Array:
    """0 with probability `rate`; otherwise the factor that keeps the average at 1."""
    noise = random.bit_generator.random_raw(like.size // 8 + 1).view(np.uint8)  # faster than floats
    cut = min(round(rate * 256), 255)
    mask: Array = (noise[: like.size].reshape(like.shape) >= cut).astype(like.dtype)
    mask *= 256 / (256 - cut)
    return mask


def finite(x: Array) -> Array:
    """x, or an error if it holds NaN or infinity. A tracked value is checked through its loss."""
    if isinstance(x, np.ndarray) and not np.isfinite(x).all():
        raise NotNumbers
    return x


@fused
def _add_to(x: Array, other: Array) -> None:
    x += other


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])
