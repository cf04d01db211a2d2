"""The standard streams: results go to stdout; notes, progress and errors to stderr."""

import io
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO

lazy from rich.console import Console, RenderableType
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from gptcli.errors import Note
from gptcli.views.escaping import visible
lazy from gptcli.views.console import literal_console

_quiet = False


def start() -> None:
    """Set the streams up, and turn the library's notes into lines on stderr, each said once."""
    global _quiet
    _quiet = False
    console.cache_clear()
    if sys.stderr is None:  # closed, as by 2>&-
        sys.stderr = io.StringIO()
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BytesIO())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.isatty():
            stream.reconfigure(errors="replace")
        elif isinstance(stream, io.TextIOWrapper):  # what `gpt` writes to a pipe, it can read
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    said: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := message.message if isinstance(message, Note) else str(message)) not in said:
            said.add(text)
            say(text)

    warnings.simplefilter("always", Note)
    warnings.filterwarnings("ignore", ".* in (matmul|vecdot)")  # false alarms from Apple's BLAS
    warnings.showwarning = show
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def silence() -> None:
    global _quiet
    _quiet = True
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


def is_rich() -> bool:
    """Whether stdout gets drawings, and not plain text."""
    return sys.stdout.isatty() or os.environ.get("FORCE_COLOR", "0") not in ("", "0")


@cache
def console(stderr: bool = False) -> Console:
    return literal_console(file=sys.stderr if stderr else sys.stdout)


def draw(drawing: Iterable[RenderableType]) -> None:
    with console().capture() as captured:
        for part in drawing:
            console().print(part)
    sys.stdout.write(captured.get())


def say(message: str, *, always: bool = False) -> None:
    if always or not _quiet:
        _to_stderr(message, "dim")


@contextmanager
def notes_held() -> Iterator[None]:
    """Say notes after the block, so that they do not land in the middle of streamed text."""
    with warnings.catch_warnings(record=True) as held:
        yield
    for each in held:
        warnings.warn(each.message, stacklevel=1)


def error(message: str) -> None:
    _to_stderr(f"Error: {message}", "red")


def _to_stderr(message: str, style: str) -> None:
    try:
        if sys.stderr.isatty():  # rich keeps clear of a progress bar
            console(True).print(visible(message), style=style, soft_wrap=True)
        else:
            print(visible(message), file=sys.stderr, flush=True)
    except OSError:  # no one is listening any more, which is no reason to stop the work
        abandon(sys.stderr)


def abandon(stream: TextIO) -> None:
    """Send what is still written to a broken stream nowhere. Python would try again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def progress(layout: str) -> Iterator[Progress]:
    """A bar that leaves no trace. `layout` is a format string over rich's `task`."""
    columns = BarColumn(None), TextColumn(layout, markup=False), TimeRemainingColumn(compact=True)
    hidden = _quiet or not sys.stderr.isatty()
    with Progress(
        *columns,
        console=console(True),
        transient=True,
        disable=hidden,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=4,
    ) as bar:
        yield bar


def tracked[Item](items: Sequence[Item], label: str) -> Iterator[Item]:
    """The items, under a bar that shows how many have been taken."""
    with progress("{task.description}") as bar:
        yield from bar.track(items, description=visible(label))
