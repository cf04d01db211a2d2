"""A batch's loss and gradient, shared among the cores, or among the ranks' devices."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.cpu.threads import Team
from gptcli.engine.devices import CPU
from gptcli.engine.ranks import Ranks
from gptcli.model.forward_state import Dropout
from gptcli.model.transformer import Transformer
from gptcli.running.gradients import (
    ON_A_CORE,
    Backward,
    checkpoint_stages,
    loss_and_gradients,
    room_within,
)
from gptcli.running.prediction_batches import Batch, Row, batches, predicted
from gptcli.text.answers import Transcript
from gptcli.training.memory import GRADIENT_COPIES
from gptcli.training.plan import Plan

# The mean loss, and shares of its gradient. The optimizer adds those up.
Outcome = tuple[float, list[dict[str, Array]]]


def batch_gradients(
    model: Transformer, names: Collection[str], plan: Plan, workers: Team, ranks: Ranks
) -> Callable[[Sequence[Row], float, int], Outcome]:
    """A function of a batch, the dropout rate and the step's number."""
    if model.device is CPU:
        return partial(_on_cores, model, names, plan, workers)
    return _OnDevices(model, list(names), plan, ranks)


def _on_cores(
    model: Transformer,
    names: Collection[str],
    plan: Plan,
    workers: Team,
    batch: Sequence[Row],
    dropout_rate: float,
    step: int,
) -> Outcome:
    per_token = 1 / sum(map(predicted, batch))

    def share(number: int, own: Sequence[Row]) -> tuple[float, dict[str, Array]]:
        dropout = _dropout(dropout_rate, plan.seed, step, number)
        return loss_and_gradients(model, own, per_token, dropout, names)

    if plan.shares_products:
        with workers.lent():
            shares = [share(0, batch)]
    else:
        hands = list(_dealt(batch, workers.size).items())
        shares = workers.one_each(lambda hand: share(*hand), hands)
    return sum(loss for loss, _ in shares), [gradients for _, gradients in shares]


class _OnDevices:
    """The gradients are joined into one array, which is quicker to add up and to send."""

    def __init__(self, model: Transformer, names: list[str], plan: Plan, ranks: Ranks) -> None:
        self._model, self._names, self._plan, self._ranks = model, names, plan, ranks
        self._edges = list(
            accumulate((math.prod(model.weights[n].shape) for n in names), initial=0)
        )
        self._room, self._recorded = ON_A_CORE, model.device.repeated(self._of_rectangle)
        if free := model.device.room():
            spare = max(free - 4 * GRADIENT_COPIES * self._edges[-1], 1)
            self._room = room_within(model.config, plan.length, spare)

    def __call__(self, batch: Sequence[Row], dropout_rate: float, step: int) -> Outcome:
        model, ranks, device = self._model, self._ranks, self._model.device
        per_token = 1 / sum(map(predicted, batch))
        dropout = _dropout(dropout_rate, self._plan.seed, step, ranks.number)
        own = _dealt(batch, ranks.count).get(ranks.number)
        loss = 0.0
        total: Any = 0.0 if own else device.zeros([self._edges[-1]])
        for micro in batches(own, self._tokens(own), model.config.width) if own else []:
            is_whole = checkpoint_stages(model.config, *micro.ids.shape, room=self._room) == 1
            if self._plan.is_regular and is_whole:
                if dropout:
                    device.seed(dropout.random)
                arrays = device.put(micro.ids), device.put(micro.targets)
                found = self._recorded(*arrays, per_token=per_token, dropout_rate=dropout_rate)
            else:
                found = self._joined(micro, per_token, dropout)
            loss, total = loss + found[0], total + found[1]
        loss = ranks.summed(float(loss), total)
        parts = zip(self._names, pairwise(self._edges), strict=True)
        return loss, [{n: total[a:b].reshape(model.weights[n].shape) for n, (a, b) in parts}]

    def _tokens(self, rows: Sequence[Row]) -> int:
        """Micro-batches of one size need only one recording."""
        if not self._plan.is_regular:
            return self._room.tokens
        most = max(self._room.tokens // len(rows[0]), 1)
        even = (size for size in range(most, most // 2, -1) if len(rows) % size == 0)
        return next(even, most) * len(rows[0])

    def _of_rectangle(
        self, ids: Ids, targets: Ids, *, per_token: float, dropout_rate: float
    ) -> Any:
        return self._joined(Batch(ids, targets, {}), per_token, _dropout(dropout_rate))

    def _joined(self, batch: Batch, per_token: float, dropout: Dropout | None) -> tuple[Any, Any]:
        backward = Backward(self._model, self._names, per_token, self._room)
        loss, library = backward.add(batch, dropout), self._model.device.library
        return loss, library.concatenate([x.reshape(-1) for x in backward.totals().values()])


def _dropout(rate: float, *seed: int) -> Dropout | None:
    return Dropout(rate, np.random.default_rng(seed)) if rate else None


def _dealt(batch: Sequence[Row], hands: int) -> dict[int, list[Row]]:
    """Like rows stay together: texts then need little padding, and conversations share a start."""
    rows = sorted(batch, key=lambda row: row.ids if isinstance(row, Transcript) else [len(row)])
    sizes, dealt = [len(row) - 1 for row in rows], dict[int, list[Row]]()
    total = sum(sizes)
    for row, size, end in zip(rows, sizes, accumulate(sizes), strict=True):
        dealt.setdefault(int((end - size / 2) * hands / total), []).append(row)
    return dealt
