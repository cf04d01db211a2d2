"""The model's basic operations, each with its derivative beside it (see tape.py).

`dy` is the gradient of the loss with respect to `y`. Shapes are in square brackets.
`@fused` changes only how fast a formula runs.
"""

from functools import lru_cache

import numpy as np

from gptcli.fusion import fused
from gptcli.model.arrays import Array, Ids
from gptcli.model.matmul import Packed, matmul, times_transposed, widened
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
    rows = _rows(x)
    y = times_transposed(rows, weight)
    if bias is not None:
        add_to(y, bias)

    def backward(dy: Array) -> Gradients:
        dy = _rows(dy)
        dx = matmul(dy, widened(weight))
        return dx.reshape(x.shape), matmul(dy.T, rows), None if bias is None else _column_sums(dy)

    return y.reshape(*x.shape[:-1], -1), backward


@differentiable
def normalize(
    x: Array, gain: Array | None, bias: Array | None, *, centre: bool, eps: float
) -> tuple[Array, Backward]:
    """Bring each vector to a standard length. LayerNorm centres it first; RMSNorm does not."""
    y, unit, shrink = _normalized(x, gain, bias, centre=centre, eps=eps)

    def backward(dy: Array) -> Gradients:
        dx = _through_norm(dy, unit, shrink, gain, centre=centre)
        dgain = None if gain is None else np.einsum("ij,ij->j", _rows(dy), _rows(unit))
        return dx, dgain, None if bias is None else _column_sums(dy)

    return y, backward


@fused
def _normalized(
    x: Array, gain: Array | None, bias: Array | None, *, centre: bool, eps: float
) -> tuple[Array, Array, Array]:
    mean = _mean(x) if centre else 0
    unit = x - mean
    shrink = 1 / np.sqrt(_mean(unit * unit) + eps)
    unit *= shrink
    y = unit if gain is None else unit * gain
    return y if bias is None else y + bias, unit, shrink


@fused
def _through_norm(
    dy: Array, unit: Array, shrink: Array, gain: Array | None, *, centre: bool
) -> Array:
    dx: Array = dy * (1 if gain is None else gain)
    # A change along the vector itself, or of its mean, is normalised away: remove those parts.
    along, mean = _mean(dx * unit), _mean(dx) if centre else 0
    dx -= unit * along + mean
    dx *= shrink
    return dx


@differentiable
def add(x: Array, other: Array) -> tuple[Array, Backward]:
    """x + other. `other` has the shape of x, or is a constant."""
    return x + other, lambda dy: (dy, dy if other.shape == x.shape else None)


@differentiable
def scale(x: Array, *, by: Array | float) -> tuple[Array, Backward]:
    return x * by, lambda dy: (dy * by,)


def dropout(x: Array, rate: float, random: "np.random.Generator") -> Array:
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
    odds, chosen = _rows(logits), (np.arange(targets.size), targets.ravel())
    target_scores = odds[chosen]
    top, total = _into_odds(odds)
    losses = (np.log(total) + (top - target_scores[:, None])).reshape(targets.shape) * counted

    def backward(dy: Array) -> Gradients:
        # The predicted probabilities, minus 1 at the right answer.
        weights = (dy * counted).ravel()
        dlogits = _multiply_by(odds, weights[:, None] / total)
        dlogits[chosen] -= weights
        return (dlogits.reshape(logits.shape),)

    return losses, backward


@fused
def softmax(scores: Array) -> Array:
    """Turn scores into probabilities that sum to 1 along the last axis. Overwrites `scores`."""
    _, total = _into_odds(scores)
    scores *= 1 / total
    return scores


@fused
def _into_odds(scores: Array) -> tuple[Array, Array]:
    """Each score becomes exp(score − top). Returns each row's top score and its new sum."""
    top = scores.max(axis=-1, keepdims=True)
    scores -= top  # changes no probability, and keeps exp from overflowing
    np.exp(scores, out=scores)
    return top, scores.sum(axis=-1, keepdims=True)


@fused
def add_to(x: Array, other: Array) -> Array:
    x += other
    return x


@fused
def _multiply_by(x: Array, other: Array) -> Array:
    x *= other
    return x


def _mean(x: Array) -> Array:
    means: Array = x.mean(axis=-1, keepdims=True)
    return means


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _column_sums(x: Array) -> Array:
    """As a product with ones it runs in BLAS, and dot lets other threads run meanwhile."""
    rows = _rows(x)
    sums: Array = np.dot(_ones(len(rows), x.dtype), rows)
    return sums


_ones = lru_cache(maxsize=16)(np.ones)
