"""The bend in the MLP. Without it, any stack of layers would be one matrix."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gptcli.model.arrays import Array
from gptcli.model.config import Activation
from gptcli.model.tape import Backward, Gradients, differentiable


@differentiable
def relu(x: Array) -> tuple[Array, Backward]:
    return x.clip(0, np.inf), lambda dy: (dy * (x > 0),)


@differentiable
def relu_squared(x: Array) -> tuple[Array, Backward]:
    positive = x.clip(0, np.inf)  # faster than np.maximum(x, 0)

    def backward(dy: Array) -> Gradients:
        dx = np.multiply(positive, dy, out=positive)
        dx += dx
        return (dx,)

    return np.square(positive), backward


@differentiable
def smooth_relu(x: Array, *, curve: Sequence[float]) -> tuple[Array, Backward]:
    """x · sigmoid(c₀x + c₁x³ + c₂x⁵ + ...). SiLU and both GELUs differ only in the c's."""
    closed = _polynomial_of_square(x, [-c for c in curve]) * x
    np.exp(closed, out=closed)
    closed += 1  # 1 / sigmoid
    y = x / closed

    def backward(dy: Array) -> Gradients:
        # dy/dx = sigmoid + (x - y) · sigmoid · slope of the curve
        dx = x - y
        dx *= _polynomial_of_square(x, [(2 * i + 1) * c for i, c in enumerate(curve)])
        dx += 1
        dx /= closed
        dx *= dy
        return (dx,)

    return y, backward


def _polynomial_of_square(x: Array, coefficients: Sequence[float]) -> Array | float:
    """c₀ + c₁x² + c₂x⁴ + ..., by Horner's rule."""
    if len(coefficients) == 1:
        return coefficients[0]
    square = np.square(x)
    total: Array = square * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= square
    total += coefficients[0]
    return total


# GPT-2's GELU is written with tanh(u), which is 2·sigmoid(2u) - 1.
_GELU_TANH = (2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715)
# Exact GELU needs erf, which NumPy lacks. This minimax fit is within float32 rounding of it.
_GELU_ERF = (
    1.595768985,
    7.266782265e-2,
    -6.590949281e-5,
    -1.105558918e-4,
    7.946227593e-6,
    -2.672938103e-7,
    3.618728244e-9,
)

ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "relu": relu,
    "relu2": relu_squared,
    "silu": partial(smooth_relu, curve=(1.0,)),
    "gelu": partial(smooth_relu, curve=_GELU_ERF),
    "gelu_tanh": partial(smooth_relu, curve=_GELU_TANH),
}
