"""What the program tells its user when something is wrong, or worth knowing."""

import warnings

NEEDS_TEXT = "This needs some text. Give it as an argument, with -i FILE, or on stdin."


class GptError(Exception):
    """A failure with a known cause. The message names it and says what to do."""


class UsageError(GptError):
    """A request that cannot be right as it was made: a bad option or value."""


class NotNumbers(GptError):
    def __init__(self) -> None:
        super().__init__("The model's outputs are not numbers: its weights or edits are broken.")


class Note(UserWarning):
    """Something to know about a result. The command line prints each once, on stderr."""


def note(message: str) -> None:
    warnings.warn(message, Note, stacklevel=2)


def check_index(what: str, index: int, count: int) -> int:
    if not 0 <= index < count:
        raise UsageError(f"There is no {what} {index}: the range is 0 to {count - 1}.")
    return index
