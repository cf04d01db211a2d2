"""A batch's loss and gradient, shared among the cores."""

from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.threads import Team
from gptcli.model.forward_state import Dropout
from gptcli.model.transformer import Transformer
from gptcli.running.gradients import loss_and_gradients
from gptcli.running.prediction_batches import Row, predicted
from gptcli.text.answers import Transcript
from gptcli.training.plan import Plan


def batch_gradients(
    model: Transformer,
    names: Collection[str],
    batch: Sequence[Row],
    plan: Plan,
    dropout_rate: float,
    step: int,
    workers: Team,
) -> tuple[float, list[dict[str, Array]]]:
    """The mean loss, and each thread's share of its gradient. The optimizer adds those up."""
    per_token = 1 / sum(map(predicted, batch))

    def share(number: int, own: Sequence[Row]) -> tuple[float, dict[str, Array]]:
        seed = [plan.seed, step, number]
        dropout = Dropout(dropout_rate, np.random.default_rng(seed)) if dropout_rate else None
        return loss_and_gradients(model, own, per_token, dropout, names)

    if plan.shares_products:
        with workers.lent():
            shares = [share(0, batch)]
    else:
        shares = workers.one_each(lambda item: share(*item), _dealt(batch, workers.size))
    return sum(loss for loss, _ in shares), [gradients for _, gradients in shares]


def _dealt(batch: Sequence[Row], hands: int) -> list[tuple[int, list[Row]]]:
    """Like rows stay together: texts then need little padding, and conversations share a start."""
    rows = sorted(batch, key=lambda row: row.ids if isinstance(row, Transcript) else [len(row)])
    sizes, dealt = [len(row) - 1 for row in rows], dict[int, list[Row]]()
    for row, size, end in zip(rows, sizes, accumulate(sizes), strict=True):
        dealt.setdefault(int((end - size / 2) * hands / sum(sizes)), []).append(row)
    return list(dealt.items())
