"""Watching a run: the loss on held-out text, samples, and the best weights so far."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.cpu.threads import Team
from gptcli.engine.ops import widened
from gptcli.engine.policy import ENDLESS, LARGE, job
from gptcli.generation.generate import GenerationSettings, generate, prompt_of
from gptcli.model.parameters import count_parameters
from gptcli.running.prediction_batches import Row
from gptcli.running.scoring import losses
from gptcli.training import answers, sizing
from gptcli.training.answer_lines import AnswerLines
from gptcli.training.conversation_set import ConversationSet
from gptcli.training.loop import Tally
from gptcli.training.preparation import Prepared
from gptcli.training.record import Metric

_FEWEST_TOKENS = 2048
_FIRST_PASSES = 8
_ACCURACY_EVERY = 40  # steps at the least; a sudden rise shows only between close checks
_WRITING_COST = 10  # a token that is written alone takes as long as so many that are trained on
_TABLES, _LARGEST_TABLE = 5, 4_000_000  # copies of the embedding table; in numbers


class Evaluator:
    """Checks along the way use one fixed sample, sized to take a fiftieth of the run in all."""

    def __init__(self, run: Prepared, workers: Team) -> None:
        self._run, self._workers = run, workers
        plan, self._data = run.plan, run.validation
        a_token = sizing.work_a_token(plan.config, plan.row) / 3
        allowed = max(0.02 * plan.work, 0.1) / a_token
        fewest = min(_FEWEST_TOKENS, self._data.tokens) if run.is_chat else _FEWEST_TOKENS
        self.moments = _moments(run, allowed / fewest)
        a_check = max(allowed / len(self.moments), fewest)
        final = max(0.08 * plan.work, 1.5) / a_token
        # Checks are neither replayed nor shared among the ranks, and the last is in float32.
        self._slowness = 4 * run.hardware.gpus or 1
        if run.hardware.gpus:
            a_check = min(max(a_check / self._slowness, 2**15), 2**18)
            final = min(max(final / self._slowness, 2**17), 2**20)
        self._sample: Sequence[Row] = self._data.spread(a_check, plan.length)
        self._trained_on: Sequence[Row] = []  # lines on which to measure accuracy too
        if isinstance(run.training, AnswerLines):
            self._trained_on = run.training.spread(a_check, plan.length)
        self._asked = (
            answers.questions(self._data) if isinstance(self._data, ConversationSet) else []
        )
        # Tuning teaches the answers that it is given, which the held-out ones need not reward.
        self.keeps_last = run.is_chat and bool(run.settings.source)
        self.opening: dict[str, Any] | None = None
        self._final_tokens = min(final, self._data.tokens)
        self._sample_tokens = sum(len(row) - 1 for row in self._sample)
        self._writing_seconds = 0.0
        self.metrics: list[Metric] = []
        self.best: dict[str, Array] = {}
        self.tables: dict[str, Array] = {}  # the embedding table, by step

    @property
    def checked(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.val_loss is not None]

    @property
    def best_metric(self) -> Metric:
        """Of the weights to keep."""
        first, *later = self.checked
        if not self.keeps_last:
            return min(self.checked, key=lambda m: (-(m.val_accuracy or 0), m.val_loss or 0))
        losses = ((m, min(m.val_loss or 0, m.train_loss or 0)) for m in reversed(later))
        return next((metric for metric, loss in losses if loss < (first.val_loss or 0)), first)

    @cached_property
    def final_share(self) -> float:
        """How many checks' worth of time the final measurement takes."""
        share = self._final_tokens / self._sample_tokens
        return share if share > 2 or self.covers_all else 0

    def closing_seconds(self, tally: Tally) -> float:
        """For the last check, the final measurement and the sample."""
        if self.opening and self.keeps_last:  # the same was done before the first step
            return float(self.opening["seconds"])
        forward_seconds = tally.seconds / tally.tokens / 2.8  # there is no backward pass
        # The first steps are slow, and would make the closing look longer than it will be.
        estimate = (
            self._closing_tokens * forward_seconds * self._slowness + 2 * self._writing_seconds
        )
        return min(estimate, 0.15 * (self._run.settings.time or 0))

    @property
    def least_work(self) -> float:
        """Of a run that takes a single step."""
        plan, size = self._run.plan, count_parameters(self._run.plan.config)
        scored = self._closing_tokens + (
            self._closing_tokens if self.keeps_last else self._sample_tokens
        )
        written = (80 if self._asked else 24) * _WRITING_COST * (size > LARGE)
        tokens = plan.tokens_a_step + scored / 3 + written
        return tokens * sizing.work_a_token(plan.config, plan.row)

    @property
    def _closing_tokens(self) -> float:
        return self._sample_tokens * (1 + self.final_share) * (3 if self._trained_on else 1)

    @property
    def covers_all(self) -> bool:
        return self._final_tokens == self._data.tokens

    def loss(self) -> float:
        """Rounding may move a pretrained model's loss by as much as a short run does."""
        return self._loss(self._sample, is_exact=bool(self._run.settings.source))

    def _loss(self, rows: Sequence[Row], *, is_exact: bool) -> float:
        return float(np.concatenate(self._scored(rows, is_exact)).mean(dtype=np.float64))

    def _accuracy(self, rows: Sequence[Row], *, is_exact: bool = False) -> float | None:
        """Greedy decoding gives a whole answer just if each of its tokens is the likeliest."""
        if not self._trained_on:
            return None
        known = self._run.model.tokenizer.vocab_size

        def is_likeliest(logits: Array, targets: Ids) -> Array:
            return np.array(logits[:, :known].argmax(axis=1) == targets, np.float32)

        return float(np.mean([row.all() for row in self._scored(rows, is_exact, is_likeliest)]))

    def _scored(
        self,
        rows: Sequence[Row],
        is_exact: bool,
        measure: Callable[[Array, Ids], Array] | None = None,
    ) -> list[Array]:
        plan, model = self._run.plan, self._run.model.transformer
        model = replace(model, precision="float32") if is_exact else model
        with job(plan.config, ENDLESS):
            if plan.shares_products and (len(rows) < 16 or plan.rank):
                with self._workers.lent():
                    return losses(model, rows, Team(1, None), measure)
            return losses(model, rows, self._workers, measure)

    def bits_per_byte(self, loss: float) -> float:
        return loss / math.log(2) * self._data.tokens_a_byte

    def open(self, tally: Tally, seconds: float) -> None:
        """The model before the first step."""
        began = time.monotonic()
        self.check(tally, seconds, None)
        loss = self.final_loss() if self.keeps_last else self.best_metric.val_loss
        self.opening = {"loss": loss, "answers": self._answers()}
        self.opening["seconds"] = time.monotonic() - began

    def closing_sample(self) -> tuple[str, list[dict[str, str]]]:
        """Some text; and for conversations, a few answers before and after."""
        if self._asked and self.opening:
            after = self._answers()
            return after[0], answers.compared(self._asked, self.opening["answers"], after)
        if self._trained_on:
            return self._answered(6), []
        is_large = count_parameters(self._run.plan.config) > LARGE
        return (self.best_metric.sample or "") if is_large else self.write(96), []

    def _answered(self, count: int) -> str:
        with self._workers.lent():
            return answers.completed_lines(self._run.model, self._sample, count)

    def _answers(self) -> list[str]:
        with self._workers.lent():
            return answers.answers(self._run.model, self._asked) if self._asked else []

    def check(self, tally: Tally, seconds: float, train_loss: float | None) -> None:
        """Measure the weights, and keep them if they are the best."""
        loss, began = self.loss(), time.monotonic()
        weights, is_large = self._run.trained, count_parameters(self._run.plan.config) > LARGE
        if self._asked:
            sample = "" if is_large else self._answers()[0]
        elif self._trained_on:
            sample = "" if is_large else self._answered(2)
        else:
            with self._workers.lent():
                sample = self.write(12 if is_large else 32)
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
                self._accuracy(self._trained_on),
                self._accuracy(self._sample),
            )
        )
        if self.best_metric is self.metrics[-1]:
            for name, weight in weights.items():  # one at a time: a large model is not held thrice
                self.best[name] = np.array(widened(weight))
        if "embed.weight" in weights and self.best["embed.weight"].size <= _LARGEST_TABLE:
            self.tables[str(tally.steps)] = widened(weights["embed.weight"]).astype(np.float16)
            if len(steps := list(self.tables)) > _TABLES:  # most happens early
                del self.tables[
                    min(steps[2:-1], key=lambda s: int(s) / int(steps[steps.index(s) - 1]))
                ]

    def restore_best(self) -> None:
        for name, weight in self._run.trained.items():
            weight[...] = self._run.hardware.device.put(self.best[name])

    def final_loss(self) -> float:
        """Of the best weights, which become the model's. On all held-out text if time allows."""
        self.restore_best()
        if not self.final_share:
            return self.best_metric.val_loss or 0.0
        rows = self._data.spread(self._final_tokens, self._run.plan.length)
        return self._loss(rows, is_exact=True)

    def final_accuracies(self) -> tuple[float | None, float | None]:
        """On training lines, and on the held-out lines of `final_loss`, which comes first."""
        best = self.best_metric
        if not (self._trained_on and self.final_share):
            return best.train_accuracy, best.val_accuracy
        rows = self._data.spread(self._final_tokens, self._run.plan.length)
        return best.train_accuracy, self._accuracy(rows, is_exact=True)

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
    if run.hardware.gpus:
        count = min(max(run.hardware.seconds_for(plan) / 10, 4), count)
    if run.settings.answer_after:
        count = min(max(count, plan.steps / _ACCURACY_EVERY), 100)
    rounds = round(1 / plan.rounds[0].stop)
    count = rounds * max(int(count) // rounds, 1)
    moments = [number / count for number in range(1, count + 1)]
    passes = plan.steps * plan.tokens_a_step / run.training.distinct_tokens
    while moments[0] * passes > _FIRST_PASSES:  # a small text may be at its best very soon
        moments.insert(0, moments[0] / 1.5)
    return moments
