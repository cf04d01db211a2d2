"""From scores to probabilities, and from probabilities to the loss that training lowers.

Beside each is its derivative: from dy, the gradient of its result, to that of its argument.
"""

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.cpu.fusion import fused
from gptcli.engine.derivatives import Rules
from gptcli.engine.ops import op, with_derivative

IGNORED = -1  # a target that counts for nothing: padding


def _softmax_derivative(y: Array, scores: Array) -> Rules:
    """A row sums to 1, so a score gains only where its gradient is above the row's average."""
    return [lambda dy: y * (dy - (dy * y).sum(axis=-1, keepdims=True))]


@with_derivative(_softmax_derivative)
def softmax(scores: Array) -> Array:
    """Probabilities that sum to 1 along the last axis."""
    exps = np.exp(scores - scores.max(axis=-1, keepdims=True))  # the shift only prevents overflow
    probabilities: Array = exps / exps.sum(axis=-1, keepdims=True)
    return probabilities


def _cross_entropy_derivative(losses: Array, logits: Array, targets: Ids) -> Rules:
    """The predicted probabilities, minus 1 at the right answer."""

    def rule(dy: Array) -> Array:
        rows, right = logits.reshape(targets.size, -1), (np.arange(targets.size), targets.ravel())
        counts = right[1] != IGNORED
        weight = dy.ravel() * counts
        log_total = np.where(counts, losses.ravel() + rows[right], np.inf)
        dlogits = _probabilities_times(rows, log_total[:, None], weight[:, None])
        dlogits[right] -= weight
        return dlogits.reshape(logits.shape)

    return [rule]


@op
@with_derivative(_cross_entropy_derivative, targets=np.array([3, 1]))
def cross_entropy(logits: Array, targets: Ids) -> Array:
    """The loss at each position, -log softmax(logits)[target]: [..., vocab] → [...]."""
    top, total = _sum_of_exps(logits)
    right = logits.reshape(targets.size, -1)[np.arange(targets.size), targets.ravel()]
    losses = np.log(total) + (top - right.reshape(top.shape))
    return np.where(targets == IGNORED, 0, losses[..., 0])


@fused
def _sum_of_exps(logits: Array) -> tuple[Array, Array]:
    top = logits.max(axis=-1, keepdims=True)
    return top, np.exp(logits - top).sum(axis=-1, keepdims=True)


@fused
def _probabilities_times(logits: Array, log_total: Array, weight: Array) -> Array:
    weighted: Array = np.exp(logits - log_total) * weight
    return weighted
