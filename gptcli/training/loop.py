"""The training loop: draw a batch, find the gradient of its loss, step against it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gptcli.engine.cpu.threads import Team
from gptcli.engine.policy import ENDLESS, job
from gptcli.engine.ranks import Ranks
from gptcli.errors import NotNumbers
from gptcli.model.transformer import Transformer
from gptcli.running.prediction_batches import Row
from gptcli.training.batch_gradients import batch_gradients
from gptcli.training.optimizer import Optimizer
from gptcli.training.plan import Plan


class Source(Protocol):
    def draw(self, first: int, count: int, length: int, seed: int) -> Sequence[Row]: ...


@dataclass
class Tally:
    steps: int = 0
    rows: dict[str, int] = field(default_factory=dict)  # drawn so far, of each length
    tokens: int = 0
    seconds: float = 0.0  # in steps, and in nothing else


def training_loop(
    model: Transformer,
    optimizer: Optimizer,
    data: Source,
    plan: Plan,
    tally: Tally,
    progress: Callable[[], float],
    workers: Team,
    ranks: Ranks,
) -> Iterator[float]:
    """Yields each step's loss. `progress` says how far the run has come, from 0 to 1."""
    gradients_of = batch_gradients(model, optimizer.weights, plan, workers, ranks)
    while (done := progress()) < 1:
        started, current = time.perf_counter(), plan.round_at(done)
        count, length = plan.batch_shape(tally.steps, done)
        drawn = tally.rows.get(str(length), 0)
        batch = data.draw(drawn, count, length, plan.seed)

        with job(model.config, ENDLESS):
            loss, gradients = gradients_of(batch, current.dropout, tally.steps)
            if not math.isfinite(loss):
                raise NotNumbers
            rate_factor = plan.learning_rate_factor(tally.steps, done)
            optimizer.step(gradients, tally.steps + 1, rate_factor, current.weight_decay)

        tally.steps += 1
        tally.rows[str(length)] = drawn + count
        tally.tokens += sum(len(row) - 1 for row in batch)
        tally.seconds += time.perf_counter() - started
        yield loss
