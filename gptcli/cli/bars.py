"""A progress bar, as the callback that the API takes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gptcli.cli import terminal


@contextmanager
def progress_bar(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    with terminal.progress("{task.description}") as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
