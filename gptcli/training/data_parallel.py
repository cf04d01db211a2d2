"""Training one model in several processes.

The first rank reads, plans, checks and saves, as it does alone. Every rank runs the training loop
on its share of each batch, and adds its gradient to the others', so all keep the same weights.
The others need no corpus, folder or clock, and so cannot disagree: they are told what comes next.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gptcli.engine.cpu.threads import Team
from gptcli.engine.policy import Precision
from gptcli.engine.ranks import Ranks
from gptcli.errors import NotNumbers
from gptcli.model.transformer import Transformer
from gptcli.running.prediction_batches import Row
from gptcli.training.events import Event, Planned
from gptcli.training.loop import Source, Tally, training_loop
from gptcli.training.optimizer import Optimizer
from gptcli.training.plan import Plan


@dataclass(frozen=True)
class _Start:
    plan: Plan
    tally: Tally
    precision: Precision
    trained: list[str]


def lead(
    model: Transformer,
    optimizer: Optimizer,
    data: Source,
    plan: Plan,
    tally: Tally,
    progress: Callable[[], float],
    workers: Team,
    ranks: Ranks,
) -> Iterator[float]:
    """`training_loop`, on the first rank."""
    ranks.shared(_Start(plan, tally, model.precision, list(optimizer.weights)))
    ranks.shared_arrays(model.weights)
    ranks.shared_arrays(optimizer.state)
    told = _Told(ranks, data, progress)
    return training_loop(model, optimizer, told, plan, tally, told.progress, workers, ranks)


def follow(ranks: Ranks) -> Iterator[Event]:
    """The whole of a run, on any other rank."""
    while True:
        message: Any = ranks.shared(None)
        while isinstance(message, _Start):  # more than one, if the run starts again more calmly
            message = _train(ranks, message) or ranks.shared(None)
        yield message
        if not isinstance(message, Planned):
            return


def _train(ranks: Ranks, start: _Start) -> Any:
    """Returns the message that broke the loop off, if one did."""
    plan, weights, alone = start.plan, ranks.shared_arrays({}), Team(1, None)
    device = ranks.device.for_training(start.precision, compiled=plan.is_compiled)
    model = Transformer(plan.config, weights, precision=start.precision, device=device)
    optimizer = plan.optimizer_for({name: weights[name] for name in start.trained}, alone, device)
    optimizer.state = dict(ranks.shared_arrays({}))
    told = _Told(ranks, None, lambda: 0.0)
    with suppress(NotNumbers):  # every rank sees it, and the first decides what to do
        for _ in training_loop(
            model, optimizer, told, plan, start.tally, told.progress, alone, ranks
        ):
            pass
    return told.other_message


class _Told:
    """The first rank's progress and batches, on every rank."""

    def __init__(self, ranks: Ranks, data: Source | None, progress: Callable[[], float]) -> None:
        self._ranks, self._data, self._progress = ranks, data, progress
        self.other_message: Any = None

    def progress(self) -> float:
        if isinstance(message := self._ranks.shared(float(self._progress())), float):
            return message
        self.other_message = message
        return 1.0

    def draw(self, first: int, count: int, length: int, seed: int) -> Sequence[Row]:
        return self._ranks.shared(self._data.draw(first, count, length, seed) if self._data else [])
