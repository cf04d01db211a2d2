"""Steps until the plan or the clock says stop, with checks and checkpoints between."""

import statistics
import threading
import time
from bisect import bisect_right
from collections.abc import Generator, Iterator
from dataclasses import asdict, astuple, replace

import numpy as np

from gptcli.arrays import Array
from gptcli.checkpoint.runs import forget_run
from gptcli.checkpoint.tensors import open_tensors
from gptcli.engine.cpu.threads import Team
from gptcli.engine.ops import beside, widened
from gptcli.engine.ranks import Ranks
from gptcli.errors import GptError, NotNumbers, note
from gptcli.model.parameters import count_parameters
from gptcli.training import data_parallel, record, snapshots, verdict, workspace
from gptcli.training.evaluation import Evaluator
from gptcli.training.events import Event, Progress, Saved, Trained
from gptcli.training.loop import Tally
from gptcli.training.preparation import Prepared
from gptcli.training.record import Metric, Report, State

_CHECKPOINT_EVERY = 40.0  # seconds
_CURVE_POINTS = 100
_CALMER = 5  # a rate that the planner chose is divided by so much, if it does not work
_WITH_A_SNAPSHOT = 7  # copies of the weights: the last snapshot, its checkpoint, and the model
_SAVING_SPEED = 2e8  # bytes a second that a disk can be counted on for


class Attempt:
    def __init__(
        self, run: Prepared, state: State, workers: Team, ranks: Ranks, started: float, retries: int
    ) -> None:
        self.run, self.settings, self.workers, self.retries = run, run.settings, workers, retries
        self.has_saved, self.is_held_out_new = bool(state.fingerprint), run.corpus.is_held_out_new
        self.is_rate_ours = retries > 0
        plan, self.ranks, self.tally = run.plan, ranks, Tally()
        self.optimizer = plan.optimizer_for(run.trained, workers, run.model.transformer.device)
        self.evaluator = Evaluator(run, workers)
        self.directory, self.progress, self.losses = (
            state.directory,
            state.progress,
            state.recent_losses,
        )
        self.snapshots = list(state.snapshots)  # their steps
        self.origin = started - state.seconds
        self.saving_seconds = 4 * count_parameters(plan.config) / _SAVING_SPEED
        if state.fingerprint:
            self._restore(state)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.origin

    def events(self, stop: threading.Event) -> Generator[Event, None, Attempt | None]:
        """Returns a fresh start at a lower learning rate, if this one only made things worse."""
        try:
            yield from self._steps(stop)
        except NotNumbers:
            if not self.evaluator.checked:
                raise
            if not self._can_retry():
                raise self._diverged() from None
            return self._calmer()
        except verdict.NothingLearned:
            if not self._can_retry():
                raise
            return self._calmer()
        return None

    def abandon(self) -> None:
        """A model that learned nothing is not left to be taken for a trained one."""
        if self.has_saved:
            self.snapshots = []
            self._save(self.evaluator.best, State(self.settings.given(), diverged=True), {})
        (self.run.model.folder.path / workspace.REQUEST).unlink(missing_ok=True)
        if self.has_saved or not self.run.model.folder.has("config.json"):
            forget_run(self.run.model.folder.path)

    def _can_retry(self) -> bool:
        has_time = not self.settings.time or self.seconds < 0.7 * self.settings.time
        return self.retries > 0 and has_time and not self.evaluator.best_metric.step

    def _calmer(self) -> Attempt:
        run, rate = self.run, float(f"{self.run.plan.rates.blocks / _CALMER:.3g}")
        note(f"The loss did not fall, so the run starts again with a learning rate of {rate:g}.")
        self.evaluator.restore_best()
        del self.optimizer, self.evaluator  # a large model's state is not held twice
        plan = replace(run.plan, rates=run.plan.rates.scaled_to(rate))
        run = replace(run, plan=plan, settings=replace(run.settings, lr=rate))
        again = Attempt(
            run, State({}, self.directory), self.workers, self.ranks, self.origin, self.retries - 1
        )
        again.has_saved, again.is_rate_ours = self.has_saved, True
        return again

    def _steps(self, stop: threading.Event) -> Iterator[Event]:
        tally, moments = self.tally, self.evaluator.moments
        if not tally.steps:
            self._warn_if_late()
            self.evaluator.open(tally, self.seconds)
        every = self.settings.checkpoint_every or max(_CHECKPOINT_EVERY, 10 * self.saving_seconds)
        saved, stepped = time.monotonic(), self.seconds
        run = self.run
        for loss in data_parallel.lead(
            run.model.transformer,
            self.optimizer,
            run.training,
            run.plan,
            tally,
            lambda: self.progress,
            self.workers,
            self.ranks,
        ):
            before = self.progress
            self.losses.append(loss)
            self.progress, stepped = self._advanced(self.seconds - stepped), self.seconds
            if bisect_right(moments, self.progress) > bisect_right(moments, before):
                self.evaluator.check(tally, self.seconds, self._mean_loss())
                self._require_learning()
            elif int(self.progress * _CURVE_POINTS) > int(before * _CURVE_POINTS):
                self.evaluator.metrics.append(
                    Metric(tally.steps, tally.tokens, self.seconds, self._mean_loss())
                )
            yield Progress(self.progress, tally.steps, loss, tally.tokens / tally.seconds)

            nearly_done = (1 - self.progress) * self.seconds < every / 2 * self.progress
            is_stopping = stop.is_set() and self.progress < 1
            is_overdue = time.monotonic() - saved > every and not nearly_done and self.progress < 1
            is_snapshot = snapshots.is_due(self.settings.snapshots or 0, before, self.progress)
            if is_stopping or is_overdue or is_snapshot:
                self._checkpoint(is_snapshot)
                saved = time.monotonic()
                if is_stopping:
                    yield Saved(
                        run.model.folder.path, tally.steps, "-" in (self.settings.corpus or [])
                    )
                    return
        yield self._finish()

    def _warn_if_late(self) -> None:
        if not (asked := self.settings.time):
            return
        speed = self.run.hardware.work_in(1, self.run.plan)
        least = self.seconds + self.evaluator.least_work / speed + self.saving_seconds / 2
        if least > 1.1 * asked + 0.3:
            note(
                f"--time {asked:g} cannot be kept: reading, checking and saving take about "
                f"{least:.0f} s here, and leave no time for more than a step or two."
            )

    def _require_learning(self) -> None:
        """A loss may rise a little on its way down, so only a large rise ends a run early."""
        first, *_, last = (metric.val_loss or 0 for metric in self.evaluator.checked)
        if not self.evaluator.best_metric.step and (
            self.progress >= 1 or (last > 1.1 * first and self._can_retry())
        ):
            raise verdict.nothing_learned(self.settings, first, not self.is_rate_ours)

    def _advanced(self, elapsed: float) -> float:
        """By steps or by the clock, whichever is further. 1 is the end."""
        settings, tally = self.settings, self.tally
        by_steps = tally.steps / settings.steps if settings.steps else 0.0
        if not settings.time:
            return by_steps
        saving = self.saving_seconds * (_WITH_A_SNAPSHOT if settings.snapshots else 1)
        closing = self.evaluator.closing_seconds(tally) + saving + 0.12
        left = settings.time - closing - self.seconds
        if left < tally.seconds / tally.steps / 2:
            return 1.0
        return max(self.progress + (1 - self.progress) * elapsed / (elapsed + left), by_steps)

    def _mean_loss(self) -> float | None:
        losses, self.losses = self.losses, []
        return statistics.fmean(losses) if losses else None

    def _finish(self) -> Trained:
        evaluator, tally, run = self.evaluator, self.tally, self.run
        loss, parameters = evaluator.final_loss(), count_parameters(run.plan.config)
        (sample, answers), is_tuned = evaluator.closing_sample(), bool(self.settings.source)
        passes = tally.tokens / run.training.distinct_tokens
        if run.is_chat:
            passes = sum(tally.rows.values()) / run.training.lines
        report = Report(
            run.model.name,
            parameters,
            tally.steps,
            self.seconds,
            tally.tokens / tally.seconds,
            loss,
            evaluator.bits_per_byte(loss),
            not evaluator.covers_all,
            evaluator.best_metric.step,
            passes,
            sample,
            self.is_held_out_new,
            evaluator.opening["loss"] if is_tuned and evaluator.opening else None,
            run.plan.rank,
            run.model.transformer.precision,
            run.training.lines * run.is_chat,
            answers,
            *evaluator.final_accuracies(),
            self.snapshots,
        )
        self._save(evaluator.best, State(self.settings.given(), report=asdict(report)), {})
        verdict.advise(report, evaluator.best_metric, evaluator.checked)
        done = asdict(replace(report, seconds=self.seconds))
        return Trained(**done, metrics=evaluator.metrics, fine_tuned=is_tuned)

    def _checkpoint(self, is_snapshot: bool) -> None:
        """When it happens depends on the clock, so it must change nothing about the run."""
        evaluator, latest = self.evaluator, self.run.trained
        is_usable = evaluator.keeps_last or evaluator.loss() <= (
            evaluator.best_metric.val_loss or 0
        )
        state = State(
            self.settings.given(),
            self.directory,
            self.run.corpus.fingerprint,
            self.run.work,
            asdict(self.tally),
            self.seconds,
            self.progress,
            self.losses,
            division=self.run.corpus.division if self.is_held_out_new else None,
            opening=evaluator.opening,
        )
        self.snapshots += [self.tally.steps] * is_snapshot
        usable, snapshot = latest if is_usable else evaluator.best, latest if is_snapshot else None
        self._save(usable, state, self._arrays(), snapshot)
        self.has_saved = True

    def _arrays(self) -> dict[str, Array]:
        groups = {"latest": self.run.trained, "best": self.evaluator.best}
        named = {
            f"{group}/{name}": w for group, weights in groups.items() for name, w in weights.items()
        }
        return named | self.optimizer.state

    def _save(
        self,
        weights: dict[str, Array],
        state: State,
        resume: dict[str, Array],
        snapshot: dict[str, Array] | None = None,
    ) -> None:
        evaluator = self.evaluator
        record.save(
            self.run.model,
            weights,
            self.settings,
            replace(state, base=self.run.base, snapshots=self.snapshots),
            evaluator.metrics,
            evaluator.tables,
            resume,
            snapshot,
        )

    def _restore(self, state: State) -> None:
        folder, evaluator = self.run.model.folder, self.evaluator
        evaluator.metrics, self.tally = record.read_metrics(folder), Tally(**state.tally)
        evaluator.best = {name: np.array(widened(w)) for name, w in self.run.trained.items()}
        evaluator.opening = state.opening
        history = open_tensors(folder.checked(record.HISTORY))
        evaluator.tables = {step: history[step].array().copy() for step in sorted(history, key=int)}
        stored = open_tensors(folder.checked(record.RESUME))
        for name, array in self._arrays().items():
            if name not in stored or stored[name].shape != array.shape:
                raise GptError(f"{folder.file(record.RESUME)} does not fit this model: see {name}.")
            array[...] = beside(array, stored[name].array())
        if state.division != self.run.corpus.division:  # its checks were of other text
            evaluator.metrics = [Metric(*astuple(metric)[:4]) for metric in evaluator.metrics]
            evaluator.check(self.tally, self.seconds, None)
            self.is_held_out_new = False
            note(
                "This run has trained on the text that is now held out, so its figure flatters it."
            )

    def _diverged(self) -> GptError:
        problem = (
            f"The loss became NaN at step {self.tally.steps:,}: the weights blew up. "
            f"Try an --lr below {self.settings.lr:g}."
        )
        if not (step := self.evaluator.best_metric.step):
            return verdict.NothingLearned(f"{problem} The model is not kept.")
        self._save(self.evaluator.best, State(self.settings.given(), diverged=True), {})
        return GptError(
            f"{problem} The last good weights, from step {step:,}, are in {self.run.model.name}."
        )
