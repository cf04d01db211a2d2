"""Where a command's text comes from: an argument, a file, or a pipe."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from gptcli.cli import terminal
from gptcli.errors import NEEDS_TEXT, GptError, UsageError
from gptcli.text.lines import MOST_CHARACTERS, line_groups
from gptcli.text.reading import read_argument, read_file, read_stream
lazy from gptcli.text.conversations import Example, read_examples

_PATIENCE = 1.0  # seconds

TextArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="TEXT", show_default=False, help="The text. Otherwise -i FILE, or stdin."
    ),
]
InputFile = Annotated[
    list[Path] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="FILE",
        help="Read the text from a file; with --lines, from several.",
    ),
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
        """One text, exactly as it is read."""
        if len(self.input or []) > 1:
            raise UsageError("This reads one text, so it takes one -i. Several go with --lines.")
        return chain.from_iterable(chunks for _, chunks in self._inputs(argument))

    def line_groups(self, argument: str | None) -> Iterator[list[str]]:
        for name, chunks in self._inputs(argument):
            yield from line_groups(chunks, name)

    def conversations(self, argument: str | None) -> Iterator[Example]:
        if argument is not None or not (self.input or stdin_is_piped()):
            raise UsageError(
                "--chat scores the answers in a file of conversations: give it with -i."
            )
        for name, chunks in self._inputs(None):
            yield from read_examples(chunks, name)

    def _inputs(self, argument: str | None) -> Iterator[tuple[str, Iterable[str]]]:
        """Each with its name. Stdin is left alone when there is any other."""
        if argument is not None and self.input:
            raise UsageError("Give the text as an argument or with -i, not both.")
        if argument is not None:
            yield "the argument", [read_argument(argument)]
        elif not self.input and stdin_is_piped():
            yield "stdin", read_stdin(self.encoding)
        for path in self.input or []:
            if str(path) == "-":
                yield "stdin", read_stdin(self.encoding)
            elif first := next(chunks := read_file(path, self.encoding), ""):
                yield str(path), chain([first], chunks)
            else:
                raise GptError(f"{path} is empty.")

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
        groups = self.line_groups(argument)
        if not (first := next(groups, [])):
            raise UsageError(NEEDS_TEXT)
        yield first
        yield from groups

    def answers[Answer](
        self, argument: str | None, ask: Callable[[list[str]], Iterable[Answer]], most: int
    ) -> Iterator[Answer]:
        """`ask` gets the inputs as they arrive, but no more than `most` at once."""
        for group in self.groups(argument):
            for start in range(0, len(group), most):
                yield from ask(group[start : start + most])

    def texts(self, argument: str | None) -> Iterator[str]:
        return (text for group in self.groups(argument) for text in group)


def stdin_is_piped() -> bool:
    return not sys.stdin.isatty()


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
