"""Watching a run: the loss on held-out text, samples, and the best weights so far."""

import math
import time
from functools import cached_property

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.cpu.threads import Team
from gptcli.engine.policy import ENDLESS, LARGE, job
from gptcli.generation.generate import GenerationSettings, generate, prompt_of
from gptcli.model.parameters import count_parameters
from gptcli.running.scoring import losses
from gptcli.training import sizing
from gptcli.training.loop import Tally
from gptcli.training.preparation import Prepared
from gptcli.training.record import Metric

_FEWEST_TOKENS = 2048
_FIRST_PASSES = 8
_SNAPSHOTS, _LARGEST_SNAPSHOT = 5, 4_000_000  # of the embedding table; in numbers


class Evaluator:
    """Checks along the way use one fixed sample, sized to take a fiftieth of the run in all."""

    def __init__(self, run: Prepared, workers: Team) -> None:
        self._run, self._workers = run, workers
        plan, self._data = run.plan, run.validation
        a_token = sizing.work_a_token(plan.config, plan.length) / 3
        allowed = max(0.02 * plan.work, 0.1) / a_token
        self.moments = _moments(run, allowed / _FEWEST_TOKENS)
        a_check = max(allowed / len(self.moments), _FEWEST_TOKENS)
        self._sample = self._data.spread(a_check, plan.length)
        self._final_tokens = min(max(0.08 * plan.work, 1.5) / a_token, self._data.tokens)
        self._sample_tokens = sum(len(row) - 1 for row in self._sample)
        self._writing_seconds = 0.0
        self.metrics: list[Metric] = []
        self.best: dict[str, Array] = {}
        self.snapshots: dict[str, Array] = {}  # the embedding table, by step

    @property
    def checked(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.val_loss is not None]

    @property
    def best_metric(self) -> Metric:
        return min(self.checked, key=lambda metric: metric.val_loss or 0)

    @cached_property
    def final_share(self) -> float:
        """How many checks' worth of time the final measurement takes."""
        share = self._final_tokens / self._sample_tokens
        return share if share > 2 or self.covers_all else 0

    def closing_seconds(self, tally: Tally) -> float:
        """For the last check, the final measurement and the sample."""
        tokens = self._sample_tokens * (1 + self.final_share)
        forward_seconds = tally.seconds / tally.tokens / 2.8  # there is no backward pass
        return tokens * forward_seconds + 2 * self._writing_seconds

    @property
    def covers_all(self) -> bool:
        return self._final_tokens == self._data.tokens

    def loss(self, rows: list[Ids] | None = None) -> float:
        with job(self._run.plan.config, ENDLESS):
            scored = losses(self._run.model.transformer, rows or self._sample, self._workers)
        return float(np.concatenate(scored).mean(dtype=np.float64))

    def bits_per_byte(self, loss: float) -> float:
        return loss / math.log(2) * self._data.tokens / self._data.size

    def check(self, tally: Tally, seconds: float, train_loss: float | None) -> None:
        """Measure the weights, and keep them if they are the best."""
        loss, began = self.loss(), time.monotonic()
        model, weights = self._run.model, self._run.model.transformer.weights
        sample = self.write(12 if count_parameters(model.config) > LARGE else 32)
        self._writing_seconds = time.monotonic() - began
        self.metrics.append(
            Metric(
                tally.steps,
                tally.tokens,
                seconds,
                train_loss,
                loss,
                self.bits_per_byte(loss),
                sample,
            )
        )
        if self.best_metric is self.metrics[-1]:
            for name, weight in weights.items():  # one at a time: a large model is not held thrice
                self.best[name] = weight.copy()
        if weights["embed.weight"].size <= _LARGEST_SNAPSHOT:
            self.snapshots[str(tally.steps)] = weights["embed.weight"].astype(np.float16)
            if len(steps := list(self.snapshots)) > _SNAPSHOTS:  # most happens early
                del self.snapshots[
                    min(steps[2:-1], key=lambda s: int(s) / int(steps[steps.index(s) - 1]))
                ]

    def restore_best(self) -> None:
        for name, weight in self._run.model.transformer.weights.items():
            weight[...] = self.best[name]

    def final_loss(self) -> float:
        """Of the best weights, which become the model's. On all held-out text if time allows."""
        self.restore_best()
        if not self.final_share:
            return self.best_metric.val_loss or 0.0
        return self.loss(self._data.spread(self._final_tokens, self._run.plan.length))

    def write(self, tokens: int) -> str:
        """A sample from an empty prompt: some text, or a few whole lines."""
        model, lines = self._run.model, bool(self._data.lines)
        settings = GenerationSettings(min(tokens, model.config.context), seed=self._run.plan.seed)
        samples = generate(
            model, [prompt_of(model, "")], settings, max(tokens // 12, 1) if lines else 1
        )
        return "\n".join(sample.text for sample in samples)


def _moments(run: Prepared, affordable: float) -> list[float]:
    """When to check, as progress through the run. One falls on the end of each round."""
    plan = run.plan
    count = min(max(affordable, 1), max(plan.work / 120, min(2 + 2 * plan.work, 10)), 100)
    rounds = round(1 / plan.rounds[0].stop)
    count = rounds * max(int(count) // rounds, 1)
    moments = [number / count for number in range(1, count + 1)]
    passes = plan.steps * plan.tokens_a_step / run.training.distinct_tokens
    while moments[0] * passes > _FIRST_PASSES:  # a small text may be at its best very soon
        moments.insert(0, moments[0] / 1.5)
    return moments
