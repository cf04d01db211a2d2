"""Activation functions. Without one, any stack of layers would be a single matrix."""

import math
from collections.abc import Callable

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.fusion import fused
from gptcli.engine.ops import normal_cdf, op, sigmoid


def relu(x: Array) -> Array:
    return np.maximum(x, 0)


def relu2(x: Array) -> Array:
    return relu(x) ** 2


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def gelu(x: Array) -> Array:
    """x · Φ(x), where Φ is the standard normal distribution function."""
    return x * normal_cdf(x)


def gelu_tanh(x: Array) -> Array:
    """The approximation of GELU that GPT-2 uses."""
    cdf: Array = 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return x * cdf


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    function.__name__: function for function in (relu, relu2, silu, gelu, gelu_tanh)
}


@op
@fused
def activate(x: Array, value: Array | None, *, function: Callable[[Array], Array]) -> Array:
    """In a gated MLP, the activation decides how much of `value` gets through."""
    return function(x) if value is None else function(x) * value


@op
@fused
def soft_cap(x: Array, cap: float) -> Array:
    """Small numbers pass almost unchanged, and none gets beyond ± cap."""
    capped: Array = cap * np.tanh(x / cap)
    return capped
