"""The model's basic operations, each with its derivative beside it (see tape.py).

`dy` is the gradient of the loss with respect to `y`. Shapes are in square brackets.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from gptcli.model.arrays import Array, Ids
from gptcli.model.matmul import Packed, times_transposed, widened
from gptcli.model.tape import Backward, Gradients, differentiable

IGNORED = -1  # a target that counts for nothing: padding


@differentiable
def lookup(table: Array, *, ids: Ids) -> tuple[Array, Backward]:
    """One row of the table for each id: [...] → [..., width]."""

    def backward(dy: Array) -> Gradients:
        dtable = np.zeros(table.size, dy.dtype)
        cells = ids[..., None].astype(np.intp) * table.shape[1] + np.arange(table.shape[1])
        np.add.at(dtable, cells.ravel(), dy.ravel())  # repeated ids add up
        return (dtable.reshape(table.shape),)

    return widened(table[ids]), backward


@differentiable
def linear(x: Array, weight: Array | Packed, bias: Array | None) -> tuple[Array, Backward]:
    """y = x · weightᵀ + bias: [..., in] → [..., out]."""
    rows = x.reshape(-1, x.shape[-1])
    y = times_transposed(rows, weight)
    if bias is not None:
        y += bias

    def backward(dy: Array) -> Gradients:
        dy = dy.reshape(len(rows), -1)
        dx = dy @ widened(weight)
        return dx.reshape(x.shape), dy.T @ rows, None if bias is None else _column_sums(dy)

    return y.reshape(*x.shape[:-1], -1), backward


@differentiable
def normalize(
    x: Array, gain: Array | None, bias: Array | None, *, centre: bool, eps: float
) -> tuple[Array, Backward]:
    """Bring each vector to a standard length. LayerNorm centres it first; RMSNorm does not."""
    width = x.shape[-1]
    if centre:
        x = x - row_sums(x) / width
    shrink = (np.vecdot(x, x)[..., None] / width + eps) ** -0.5
    unit = x * shrink
    y = unit if gain is None else unit * gain
    if bias is not None:
        y += bias

    def backward(dy: Array) -> Gradients:
        dgain = None
        if gain is not None:
            dgain = np.einsum("ij,ij->j", dy.reshape(-1, width), unit.reshape(-1, width))
        dunit = dy if gain is None else dy * gain
        # A change along the vector itself is normalised away, so that part is removed.
        dx = unit * (np.vecdot(dunit, unit)[..., None] / -width)
        dx += dunit
        if centre:
            dx -= row_sums(dx) / width
        dx *= shrink
        return dx, dgain, None if bias is None else _column_sums(dy)

    return y, backward


@differentiable
def add(x: Array, other: Array) -> tuple[Array, Backward]:
    """x + other. `other` has the shape of x, or is a constant."""
    return x + other, lambda dy: (dy, dy if other.shape == x.shape else None)


@differentiable
def multiply(x: Array, other: Array) -> tuple[Array, Backward]:
    return x * other, lambda dy: (dy * other, dy * x)


@differentiable
def scale(x: Array, *, by: Array | float) -> tuple[Array, Backward]:
    return x * by, lambda dy: (dy * by,)


def dropout(x: Array, rate: float, random: np.random.Generator) -> Array:
    """Zero a random share of x, so that training cannot rely on any one number."""
    noise = random.bit_generator.random_raw(x.size // 8 + 1).view(np.uint8)  # cheaper than floats
    cut = min(round(rate * 256), 255)
    mask = (noise[: x.size].reshape(x.shape) >= cut).astype(x.dtype)
    mask *= 256 / (256 - cut)  # the survivors grow, so that the average stays
    return scale(x, by=mask)


@differentiable
def halves(x: Array) -> tuple[tuple[Array, Array], Backward]:
    middle = x.shape[-1] // 2
    return (x[..., :middle], x[..., middle:]), lambda *parts: (np.concatenate(parts, axis=-1),)


@differentiable
def cross_entropy(logits: Array, *, targets: Ids) -> tuple[Array, Backward]:
    """The loss at each position, -log p(target): [..., vocab] → [...]. Overwrites `logits`."""
    counted = targets != IGNORED
    scores = logits.reshape(targets.size, -1)
    chosen = np.arange(targets.size), targets.ravel()
    scores -= scores.max(axis=-1, keepdims=True)
    target_scores = scores[chosen]
    odds = np.exp(scores, out=scores)
    totals = row_sums(odds)[:, 0]
    losses = (np.log(totals) - target_scores).reshape(targets.shape) * counted

    def backward(dy: Array) -> Gradients:
        # The predicted probabilities, minus 1 at the right answer.
        weights = (dy * counted).ravel()
        dlogits = np.multiply(odds, (weights / totals)[:, None], out=odds)
        dlogits[chosen] -= weights
        return (dlogits.reshape(logits.shape),)

    return losses, backward


def softmax(scores: Array, out: Array | None = None) -> Array:
    """Turn scores into probabilities that sum to 1 along the last axis."""
    # Subtracting the largest score changes nothing, and keeps exp from overflowing.
    odds: Array = np.subtract(scores, np.maximum.reduce(scores, -1, keepdims=True), out=out)
    np.exp(odds, out=odds)
    odds /= row_sums(odds)
    return odds


def row_sums(x: Array) -> Array:
    """[..., n] → [..., 1]. As a product with ones it runs in BLAS, four times faster than sum."""
    sums: Array = x @ _ones(x.shape[-1], x.dtype)
    return sums


@lru_cache(maxsize=16)
def _ones(count: int, dtype: np.dtype[Any]) -> Array:
    return np.ones((count, 1), dtype)


def _column_sums(x: Array) -> Array:
    return row_sums(x.reshape(-1, x.shape[-1]).T)[:, 0]
