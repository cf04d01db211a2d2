"""Where a command's text comes from: an argument, a file, or a pipe."""

import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from gptcli.cli import terminal
from gptcli.errors import NEEDS_TEXT, GptError, UsageError
from gptcli.text.reading import line_groups, read_argument, read_file, read_stream

MOST_CHARACTERS = 10_000_000  # of a text that is held whole
_PATIENCE = 1.0  # seconds

TextArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[TEXT]", show_default=False, help="The text. Otherwise -i FILE, or stdin."
    ),
]
InputFile = Annotated[
    Path | None, typer.Option("--input", "-i", metavar="FILE", help="Read the text from a file.")
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Of files that are not UTF-8, such as windows-1252."),
]


@dataclass
class Source:
    input: InputFile = None
    lines: Annotated[bool, typer.Option("--lines", help="Each non-blank line is one input.")] = (
        False
    )
    encoding: Encoding = None

    def chunks(self, argument: str | None) -> Iterator[str]:
        """The text exactly as it is read. Stdin is left alone when there is any other."""
        if argument is not None and self.input:
            raise UsageError("Give the text as an argument or with -i, not both.")
        if argument is not None:
            yield read_argument(argument)
        elif self.input and str(self.input) != "-":
            chunks = read_file(self.input, self.encoding)
            if not (first := next(chunks, "")):
                raise GptError(f"{self.input} is empty.")
            yield first
            yield from chunks
        elif self.input or stdin_is_piped():
            yield from read_stdin(self.encoding)

    def whole(self, argument: str | None, limit: float = MOST_CHARACTERS) -> str:
        parts, size = [], 0
        for chunk in self.chunks(argument):
            if (size := size + len(chunk)) > limit:
                raise GptError(
                    f"The text has over {limit:,} characters, which is this command's limit."
                )
            parts.append(chunk)
        return "".join(parts)

    def groups(
        self, argument: str | None, *, optional: bool = False, limit: float = MOST_CHARACTERS
    ) -> Iterator[list[str]]:
        """The inputs, in the groups in which they arrive. Without --lines there is just one."""
        if not self.lines:
            text = self.whole(argument, limit)
            if (
                not (text := text if argument is not None else text.removesuffix("\n"))
                and not optional
            ):
                raise UsageError(NEEDS_TEXT)
            yield [text]
            return
        groups = line_groups(self.chunks(argument))
        if not (first := next(groups, [])):
            raise UsageError(NEEDS_TEXT)
        yield first
        yield from groups

    def texts(self, argument: str | None) -> Iterator[str]:
        return (text for group in self.groups(argument) for text in group)


def stdin_is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


def read_stdin(encoding: str | None) -> Iterator[str]:
    reminder = threading.Timer(_PATIENCE, terminal.say, ["Waiting for text on stdin…"])
    reminder.daemon = True
    reminder.start()
    try:
        for chunk in read_stream(sys.stdin.buffer, "stdin", encoding):
            reminder.cancel()
            yield chunk
    finally:
        reminder.cancel()
