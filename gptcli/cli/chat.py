"""A conversation in the terminal, with one model or several."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gptcli.cli import terminal
from gptcli.errors import GptError, UsageError
from gptcli.text.lines import excerpt
from gptcli.text.reading import read_argument
lazy from gptcli.generation.conversation import Conversation

_HELP = """/help         Show this list
/retry        Answer the last message again
/undo         Forget the last message and its answer
/clear        Forget the whole conversation
/system TEXT  Start again with this system prompt, or with the model's own
/save FILE    Add the conversation to a .jsonl file, as `gpt train` reads it
/quit         Leave, as Ctrl-D does
Ctrl-C stops a reply. End a line with \\ to go on in the next.
Start a message with // to send one that starts with /."""


def converse(conversations: Sequence[Conversation], reply: Callable[[str], None]) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401 - gives input() line editing and history
    terminal.say("/help lists the commands. Ctrl-C stops a reply; Ctrl-D leaves.")
    chat = _Chat(conversations, reply)
    while True:
        try:
            if (line := read_argument(_typed())) in ("/quit", "/exit", "/bye"):
                return
            chat.take(line)
        except EOFError:
            print(file=sys.stderr)
            return
        except KeyboardInterrupt:
            print()
        except GptError as error:
            terminal.error(error.message)


def _typed() -> str:
    lines = [input("> ")]
    while lines[-1].endswith("\\"):
        lines[-1:] = lines[-1][:-1], input("… ")
    return "\n".join(lines).strip()


@dataclass
class _Chat:
    conversations: Sequence[Conversation]
    reply: Callable[[str], None]
    unanswered: str = ""  # the last message, if its reply was stopped

    def take(self, line: str) -> None:
        if line.startswith("/") and not line.startswith("//"):
            command = line.split()[0]
            self._obey(command, line.removeprefix(command).strip())
        elif line:
            self._answer(line.removeprefix("/"))

    def _answer(self, message: str) -> None:
        """Either every model remembers the turn, or none does."""
        before = [[*each.turns] for each in self.conversations]
        try:
            self.reply(message)
            self.unanswered = ""
        except KeyboardInterrupt, GptError:
            self.unanswered = message
            for each, turns in zip(self.conversations, before, strict=True):
                each.turns = turns
            raise

    def _undo(self) -> str:
        message, self.unanswered = self.unanswered, ""
        return message or [each.undo() for each in self.conversations].pop()

    def _obey(self, command: str, rest: str) -> None:
        match command:
            case "/help" | "/?":
                print(_HELP)
            case "/retry":
                self._answer(self._undo())
            case "/undo":
                terminal.say(f"Forgot {excerpt(self._undo())!r}.")
            case "/clear" | "/system":
                self.unanswered = ""
                for each in self.conversations:
                    each.clear(system=rest if command == "/system" else None)
                terminal.say("This is a new conversation.")
            case "/save":
                for each in self.conversations:
                    each.save(os.path.expanduser(rest))  # noqa: PTH111 - Path's raises on ~nobody
                terminal.say(f"Added to {rest}.")
            case _:
                raise UsageError(f"There is no command {command}. /help lists them.")
