"""The training loop: draw a batch, find the gradient of its loss, step against it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import numpy as np

from gptcli.errors import NotNumbers
from gptcli.fusion import compiled
from gptcli.model import ops
from gptcli.model.arrays import Array, Ids
from gptcli.model.batching import by_length
from gptcli.model.scoring import loss_and_gradients
from gptcli.model.transformer import Transformer
from gptcli.threads import Team
from gptcli.training.dataset import Dataset
from gptcli.training.optimizer import Optimizer
from gptcli.training.plan import MICRO_BATCH, Plan


@dataclass
class Tally:
    steps: int = 0
    rows: dict[str, int] = field(default_factory=dict)  # drawn so far, of each length
    tokens: int = 0
    seconds: float = 0.0  # in steps, and in nothing else


class Trainer:
    def __init__(self, plan: Plan, model: Transformer, data: Dataset, workers: Team) -> None:
        self.plan, self.model, self.data, self.workers = plan, model, data, workers
        self.optimizer = Optimizer(
            model.config,
            model.weights,
            plan.rates,
            workers,
            muon=plan.optimizer == "muon",
        )
        self.tally = Tally()

    @compiled()
    def step(self, progress: float) -> float:
        """One step, `progress` of the way through the run. Returns its loss."""
        started, plan, tally = time.perf_counter(), self.plan, self.tally
        count, length = plan.batch_shape(tally.steps, progress)
        drawn = tally.rows.get(str(length), 0)
        rows = sorted(self.data.draw(drawn, count, length, plan.seed), key=len)
        tokens = sum(len(row) - 1 for row in rows)

        current = plan.round_at(progress)
        gradient = partial(self._gradient, tokens=tokens, dropout_rate=current.dropout)
        if plan.is_large:
            with self.workers.lent():
                shares = [gradient(rows, 0)]
        else:
            # Each thread takes a share of the rows through the forward and the backward pass.
            # Rows of like length stay together, so that little padding is needed.
            dealt: dict[int, list[Ids]] = {}
            for row, end in zip(rows, accumulate(len(row) - 1 for row in rows), strict=True):
                dealt.setdefault(end * self.workers.size // (tokens + 1), []).append(row)
            shares = self.workers.one_each(lambda n: gradient(dealt[n], n), [*dealt])
        if not math.isfinite(loss := sum(loss for loss, _ in shares)):
            raise NotNumbers
        throttle = plan.throttle(tally.steps, progress)
        self.optimizer.step(
            [share for _, share in shares], tally.steps + 1, throttle, current.weight_decay
        )

        tally.rows[str(length)] = drawn + count
        tally.steps += 1
        tally.tokens += tokens
        tally.seconds += time.perf_counter() - started
        return loss

    def _gradient(
        self, rows: Sequence[Ids], thread: int, tokens: int, dropout_rate: float
    ) -> tuple[float, dict[str, Array]]:
        """A few rows at a time, so that memory does not grow with the batch."""
        dropout = None
        if dropout_rate:
            random = np.random.default_rng([self.plan.seed, self.tally.steps, thread])
            dropout = partial(ops.dropout, rate=dropout_rate, random=random)
        parts = (
            loss_and_gradients(self.model, [rows[i] for i in group], 1 / tokens, dropout)
            for group in by_length(rows, MICRO_BATCH)
        )
        total, gradients = next(parts)
        for loss, more in parts:
            total += loss
            for name, gradient in more.items():
                gradients[name] += gradient
        return total, gradients
