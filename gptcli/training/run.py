"""A whole run: claim a folder, prepare, and train, again more calmly if need be."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.runs import remember_run
from gptcli.engine.cpu.threads import team
from gptcli.engine.devices import CPU
from gptcli.engine.ranks import Ranks, joined_ranks
from gptcli.errors import GptError, UsageError, note
from gptcli.limits import keep_freed_memory
from gptcli.model.parameters import count_parameters
from gptcli.training import data_parallel, record, request, snapshots, verdict, workspace
from gptcli.training.attempt import Attempt
from gptcli.training.events import Event, Planned, Progress, Trained
from gptcli.training.preparation import Prepared, prepared
from gptcli.training.settings import TrainingSettings

_RETRIES = 2  # at a lower learning rate, if the planner chose it


def train(
    settings: TrainingSettings,
    output: Path | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    stop: threading.Event | None = None,
    started: float | None = None,
    device: str | None = None,
    compiled: bool | None = None,
) -> Generator[Event]:
    """Set `stop` to save and end early. --time counts from `started`, a `time.monotonic()`."""
    started = started or time.monotonic()
    keep_freed_memory()
    with joined_ranks(device) as ranks:
        if ranks.number:
            yield from data_parallel.follow(ranks)
            return
        prepare = partial(prepared, started=started, ranks=ranks, compiled=compiled)
        path = request.choose_folder(settings, output, resume, overwrite)
        with workspace.claimed(path) as folder:
            events = _train_in(folder, settings, resume, prepare, ranks, stop or threading.Event())
            with closing(events):
                for event in events:
                    yield event if isinstance(event, Progress) else ranks.shared(event)


def _train_in(
    folder: Folder,
    settings: TrainingSettings,
    resume: bool,
    prepare: Callable[..., AbstractContextManager[Prepared]],
    ranks: Ranks,
    stop: threading.Event,
) -> Generator[Event]:
    state = record.read_state(folder) if resume else None
    if state and state.diverged:
        raise GptError(f"The run in {folder.path} failed. Start a new one, with a lower --lr.")
    if state:
        settings = request.resumed(settings, state)
    if state and state.report:
        note(f"The run in {folder.path} had already finished.")
        snapshots.discard_others(folder, state.snapshots)  # in case it crashed just before that
        report: dict[str, Any] = state.report | {"model": str(folder.path)}
        yield Trained(**report, metrics=record.read_metrics(folder))
        return
    if not settings.corpus:
        raise UsageError(f"There is no run to resume in {folder.path}.")
    is_new, state = state is None, state or request.write_request(folder, settings)
    remember_run(folder.path)
    with ExitStack() as stack:
        try:
            run = stack.enter_context(prepare(settings, folder, state))
            to_come = min(settings.snapshots or 0, run.plan.steps) - len(state.snapshots)
            snapshots.require_room(folder.path, to_come, count_parameters(run.plan.config))
        except GptError:
            if is_new:  # nothing was trained, so nothing is left behind
                (folder.path / workspace.REQUEST).unlink()
            raise
        yield _planned(run)
        workers = stack.enter_context(
            team(run.plan.workers if ranks.device is CPU else 1, small=True)
        )
        attempt = Attempt(run, state, workers, ranks, run.started, 0 if settings.lr else _RETRIES)
        try:
            while calmer := (yield from attempt.events(stop)):
                attempt = calmer
        except verdict.NothingLearned:
            attempt.abandon()
            raise


def _planned(run: Prepared) -> Planned:
    plan = run.plan
    return Planned(
        run.model.name,
        plan.config,
        count_parameters(plan.config),
        run.training.tokens,
        plan.length,
        plan.steps,
        run.settings.time,
        run.training.lines * run.is_chat,
        plan.rank if run.settings.source else None,
        plan.trained_parameters,
        run.model.transformer.precision,
        run.hardware.device.name,
        run.hardware.ranks,
    )
