"""A batch's loss and gradient, shared among the cores."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.cpu.threads import Team
from gptcli.engine.policy import LARGE
from gptcli.model.forward_state import Dropout
from gptcli.model.transformer import Transformer
from gptcli.running.batching import by_length
from gptcli.running.gradients import loss_and_gradients
from gptcli.training.plan import MICRO_BATCH


def batch_gradients(
    model: Transformer, batch: Sequence[Ids], dropout_rate: float, seed: list[int], workers: Team
) -> tuple[float, list[dict[str, Array]]]:
    """The mean loss, and each thread's share of its gradient. The optimizer adds those up."""
    rows = sorted(batch, key=len)  # rows of like length stay together, so they need little padding
    tokens = sum(len(row) - 1 for row in rows)

    def share(number: int, own: Sequence[Ids]) -> tuple[float, dict[str, Array]]:
        """A few rows at a time, so that memory does not grow with the batch."""
        dropout = (
            Dropout(dropout_rate, np.random.default_rng([*seed, number])) if dropout_rate else None
        )
        parts = (
            loss_and_gradients(model, [own[i] for i in group], 1 / tokens, dropout)
            for group in by_length(own, MICRO_BATCH)
        )
        total, gradients = next(parts)
        for loss, more in parts:
            total += loss
            for name, gradient in more.items():
                gradients[name] += gradient
        return total, gradients

    if sum(weight.size for weight in model.weights.values()) > LARGE:
        with workers.lent():  # they share each matrix product, so only one gradient is held
            shares = [share(0, rows)]
    else:
        dealt: dict[int, list[Ids]] = {}
        for row, end in zip(rows, accumulate(len(row) - 1 for row in rows), strict=True):
            dealt.setdefault(end * workers.size // (tokens + 1), []).append(row)
        shares = workers.one_each(lambda item: share(*item), list(dealt.items()))
    return sum(loss for loss, _ in shares), [gradients for _, gradients in shares]
