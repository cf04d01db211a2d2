"""The call behind `gpt train`."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from gptcli.errors import Stopped
lazy from gptcli.training import events, run
lazy from gptcli.training.events import Planned, Progress, Trained
lazy from gptcli.training.interruption import interruptible
lazy from gptcli.training.settings import combine
lazy from gptcli.views.progress import notebook_bar

Place = str | os.PathLike[str]


class Flags(TypedDict, total=False):
    """The flags of `gpt train`. training/settings.py checks them, as it checks a YAML file's."""

    time: float | str | None
    steps: int | None
    val: Place | None
    field: str | None
    raw: bool | None
    allow_special: bool | None
    lines: bool | None
    answer_after: str | None
    encoding: str | None
    from_: Place | None
    lora: int | None
    tokenizer: str | None
    vocab_size: int | None
    preset: Literal["default", "gpt2", "microgpt"] | None
    positions: Literal["rope", "learned", "sinusoidal", "none"] | None
    layers: int | None
    heads: int | None
    width: int | None
    context: int | None
    batch: int | None
    precision: Literal["float32", "bfloat16"] | None
    optimizer: Literal["muon", "adamw"] | None
    lr: float | None
    weight_decay: float | None
    dropout: float | None
    seed: int | None
    checkpoint_every: float | str | None
    snapshots: int | None


def train(
    corpus: Place | Sequence[Place] | None = None,
    output: Place | None = None,
    *,
    config: Place | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | None = None,
    compile: bool | None = None,
    planned: Callable[[Planned], object] | None = None,
    progress: Callable[[Progress], object] | None = None,
    fallback_corpus: Place | None = None,
    **settings: Unpack[Flags],
) -> Trained:
    """`planned` is called before the first step, and `progress` after each.

    Without `progress`, a notebook shows a bar.

    Ctrl-C saves the run, and then raises `Stopped`. So does an error in `progress`, as itself.
    `fallback_corpus` is for when neither `corpus` nor the `config` file names one.
    """
    started = time.monotonic()
    progress = progress or notebook_bar()
    with interruptible() as interruption:
        given = {name.rstrip("_"): value for name, value in settings.items()}
        file, folder = (Path(place) if place else None for place in (config, output))
        parsed = combine(file, given | {"corpus": corpus})
        if fallback_corpus and not parsed.corpus and not resume:
            parsed = combine(file, given | {"corpus": fallback_corpus})
        failure: Exception | None = None
        happenings = run.train(
            parsed,
            folder,
            resume=resume,
            overwrite=overwrite,
            stop=interruption.stop,
            started=started,
            device=device,
            compiled=compile,
        )
        with closing(happenings):
            for event in happenings:
                try:
                    if isinstance(event, events.Planned):
                        interruption.has_begun = True
                        if planned:
                            planned(event)
                    elif isinstance(event, events.Progress) and progress and not failure:
                        progress(event)
                except Exception as error:
                    failure = error
                    interruption.stop.set()
    if failure:
        raise failure
    if isinstance(event, events.Trained):
        return event
    assert isinstance(event, events.Saved)
    if signal.getsignal(interruption.number) is signal.SIG_DFL:
        signal.raise_signal(interruption.number)  # now it does what it would have done
    raise Stopped(event.folder, event.step, event.read_stdin)
