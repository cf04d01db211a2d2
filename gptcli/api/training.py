"""Training from Python."""

import os
import signal
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gptcli.errors import note

if TYPE_CHECKING:
    from gptcli.training.record import Report


def train(
    corpus: str | os.PathLike[str] | Sequence[str],
    output: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    resume: bool = False,
    **settings: Any,
) -> "Report":
    """Train as `gpt train` does. `settings` are those of a YAML file; `from_` stands for `from`."""
    from gptcli.training import run
    from gptcli.training.interruption import interruptible
    from gptcli.training.preparation import Prepared
    from gptcli.training.settings import parse_settings

    named = {name.rstrip("_"): value for name, value in settings.items()}
    parsed, folder = parse_settings(named | {"corpus": corpus}), Path(output) if output else None
    with interruptible() as interruption:
        events = run.train(
            parsed, folder, resume=resume, overwrite=overwrite, stop=interruption.stop
        )
        with closing(events):
            for event in events:
                interruption.has_begun |= isinstance(event, Prepared)
    if isinstance(event, run.Finished):
        return event.report
    assert isinstance(event, run.Stopped)
    note(f"Stopped at step {event.step:,}, and saved in {event.folder}. Continue with --resume.")
    signal.raise_signal(interruption.number)  # now it does what it would have done
    raise KeyboardInterrupt
