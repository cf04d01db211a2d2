"""What the program tells its user when something is wrong, or worth knowing."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NEEDS_TEXT = "This needs some text. Give it as an argument, with -i FILE, or on stdin."

# The command line's words, and a Python caller's for the same things.
_IN_PYTHON = [
    (r" Give it as an argument, with -i FILE, or on stdin\.", ""),
    (r"(?<= )-m ([\w/-]+)", r'load("\1")'),
    (r"(?<= )-m\b", "load()"),
    (r"The name after -o", "The file's name"),
    (r"(?<![\w-])-o\b", "output"),
    (r"--from\b", "from_"),
    (r"--(resume|overwrite|raw|allow-special|truncate|bos|chat|lines|no-sink)\b", r"--\1=True"),
    (r"(?<![\w'-])--([a-z][a-z-]*)", lambda flag: flag[1].replace("-", "_")),
]


class _Said(Exception):
    """`message` names the command line's flags. As a string, it names Python's arguments."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        text = self.message
        for flag, argument in _IN_PYTHON:
            text = re.sub(flag, argument, text)  # type: ignore[call-overload]
        return text


class GptError(_Said):
    """A failure with a known cause. The message names it and says what to do."""


class UsageError(GptError):
    """A request that cannot be right as it was made: a bad option or value."""


class NotNumbers(GptError):
    def __init__(
        self, message: str = "The model's outputs are not numbers: its weights or edits are broken."
    ) -> None:
        super().__init__(message)


class Stopped(KeyboardInterrupt):
    """Training was interrupted, and saved."""

    def __init__(self, folder: object, step: int, read_stdin: bool = False) -> None:
        super().__init__(f"Stopped at step {step:,}, and saved. Continue with resume=True.")
        self.folder, self.step, self.read_stdin = str(folder), step, read_stdin


class Note(_Said, UserWarning):
    """Something to know about a result. The command line prints each once, on stderr."""


_keepers: ContextVar[tuple[list[str], ...]] = ContextVar("keepers", default=())


@contextmanager
def notes_kept(kept: list[str], *, alone: bool = False) -> Iterator[None]:
    """Notes in this block also go into `kept`; with `alone`, into no outer block's list."""
    token = _keepers.set((kept,) if alone else (*_keepers.get(), kept))
    try:
        yield
    finally:
        _keepers.reset(token)


def note(message: str) -> None:
    for kept in _keepers.get():
        if message not in kept:
            kept.append(message)
    warnings.warn(message, Note, stacklevel=2)


def check_index(what: str, index: int, count: int) -> int:
    if not 0 <= index < count:
        raise UsageError(f"There is no {what} {index}: the range is 0 to {count - 1}.")
    return index
