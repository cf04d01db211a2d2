"""A conversation in the terminal, with one model or several."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gptcli.cli import terminal
from gptcli.errors import GptError, UsageError
from gptcli.text.reading import read_argument

if TYPE_CHECKING:
    from gptcli.generation.conversation import Conversation

_HELP = """/help         Show this list
/retry        Answer the last message again
/undo         Forget the last message and its answer
/clear        Forget the whole conversation
/system TEXT  Start again with this system prompt; with no text, with the model's own
/save FILE    Add the conversation to a .jsonl file, as `gpt train` reads it
/quit         Leave, as Ctrl-D does
Ctrl-C stops a reply. End a line with \\ to go on in the next. Write // for a leading slash."""


def converse(conversations: "Sequence[Conversation]", reply: Callable[[str], None]) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401 - gives input() line editing and history
    terminal.say("/help lists the commands. Ctrl-C stops a reply; Ctrl-D leaves.")
    while True:
        try:
            message = read_argument(_typed())
        except EOFError:
            print(file=sys.stderr)
            return
        if message in ("/quit", "/exit", "/bye"):
            return
        try:
            if message.startswith("/") and not message.startswith("//"):
                message = _obey(conversations, *message.partition(" ")[::2])
            elif message.startswith("//"):
                message = message[1:]
            if message:
                reply(message)
        except KeyboardInterrupt:
            print()
        except GptError as error:
            terminal.error(error.message)


def _typed() -> str:
    lines = [input("> ")]
    while lines[-1].endswith("\\"):
        lines[-1:] = lines[-1][:-1], input("… ")
    return "\n".join(lines).strip()


def _obey(conversations: "Sequence[Conversation]", command: str, rest: str) -> str:
    """Returns a message to answer, if there is one."""
    match command:
        case "/help" | "/?":
            print(_HELP)
        case "/retry":
            return [each.undo() for each in conversations].pop()
        case "/undo":
            terminal.say(f"Forgot {[each.undo() for each in conversations].pop()[:40]!r}.")
        case "/clear" | "/system":
            for each in conversations:
                each.clear(system=rest.strip() if command == "/system" else None)
            terminal.say("This is a new conversation.")
        case "/save":
            for each in conversations:
                each.save(Path(rest.strip()).expanduser())
            terminal.say(f"Added to {rest.strip()}.")
        case _:
            raise UsageError(f"There is no command {command}. /help lists them.")
    return ""
