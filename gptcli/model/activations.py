"""The bend in the MLP. Without it, any stack of layers would be one matrix."""

import math
from collections.abc import Sequence

import numpy as np

from gptcli.fusion import fused
from gptcli.model.arrays import Array
from gptcli.model.config import Activation
from gptcli.model.tape import Backward, differentiable

# The smooth ones are x · sigmoid(c₀x + c₁x³ + c₂x⁵ + ...), and differ only in the c's.
_CURVES: dict[Activation, Sequence[float]] = {
    "silu": (1.0,),
    # GPT-2's GELU is written with tanh(u), which is 2·sigmoid(2u) - 1.
    "gelu_tanh": (2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715),
    # Exact GELU needs erf, which NumPy lacks. This minimax fit is within float32 rounding of it.
    "gelu": (
        1.595768985,
        7.266782265e-2,
        -6.590949281e-5,
        -1.105558918e-4,
        7.946227593e-6,
        -2.672938103e-7,
        3.618728244e-9,
    ),
}


@differentiable
def activate(x: Array, value: Array | None, *, kind: Activation) -> tuple[Array, Backward]:
    """Bend x. In a gated MLP the result then decides how much of `value` gets through."""
    return _activated(x, value, kind=kind), lambda dy: _through_bend(dy, x, value, kind=kind)


@fused
def _activated(x: Array, value: Array | None, *, kind: Activation) -> Array:
    y: Array = x * _openness(x, kind) + 0  # so that a closed ReLU gives 0, and not -0
    return y if value is None else y * value


@fused
def _through_bend(
    dy: Array, x: Array, value: Array | None, *, kind: Activation
) -> tuple[Array, Array | None]:
    slope = openness = _openness(x, kind)
    if kind == "relu2":
        slope = 2 * openness
    elif curve := _CURVES.get(kind):
        steepness = _polynomial(x * x, [(2 * i + 1) * c for i, c in enumerate(curve)])
        slope = openness + x * openness * (1 - openness) * steepness
    return (dy * slope, None) if value is None else (dy * slope * value, dy * x * openness)


def _openness(x: Array, kind: Activation) -> Array:
    """Every activation is x times something that is near 0 for a very negative x."""
    if kind == "relu":
        return x > 0
    if kind == "relu2":
        return np.maximum(x, 0)
    sigmoid: Array = 1 / (1 + np.exp(x * _polynomial(x * x, [-c for c in _CURVES[kind]])))
    return sigmoid


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array | float:
    """c₀ + c₁x + c₂x² + ..., by Horner's rule."""
    first, *rest = coefficients
    return x * _polynomial(x, rest) + first if rest else first
