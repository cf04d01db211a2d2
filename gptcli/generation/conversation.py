"""A chat over several turns."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError, UsageError, note
from gptcli.files import replacing
from gptcli.generation.decoder import Window
from gptcli.generation.generate import GenerationSettings, Piece, Prompt, Sample, stream
from gptcli.text.chat import Message, chat_template, encode_chat
from gptcli.text.conversations import example_of
from gptcli.text.reading import read_text
from gptcli.text.records import Record


class Conversation:
    def __init__(
        self,
        model: Checkpoint,
        settings: GenerationSettings,
        system: str | None = None,
        history: Sequence[Message] = (),
    ) -> None:
        chat_template(model.tokenizer)  # a model without one is refused before the user types
        self._model, self._settings = model, settings
        self._system = [] if system is None else [Message(role="system", content=system)]
        self.turns = list(history)
        while self.turns and self.turns[0]["role"] == "system":  # it is never dropped
            self._system.append(self.turns.pop(0))
        self._window = Window([])  # its cache carries over, so a turn reads only what is new

    def prompt(self, text: str, role: str = "user") -> Prompt:
        """The conversation so far and this message. Old turns go when the reply would not fit."""
        if role == "assistant":
            raise UsageError("A history to reply to must end with the user's message.")
        context = self._model.config.context
        room = context - min(self._settings.max_tokens, context // 2)
        turns = self.turns
        while True:
            messages = [*self._system, *turns, Message(role=role, content=text)]
            ids = encode_chat(self._model.tokenizer, messages)
            if len(ids) <= room or not turns:
                break
            turns = turns[2:]
        if not 0 < len(ids) <= context:
            raise GptError(
                f"This message takes {len(ids):,} tokens, and the model's context is {context:,}."
            )
        if len(turns) < len(self.turns):
            note("The conversation outgrew the model's context, so its oldest turns are dropped.")
        self.turns = turns
        self._window.rewind(ids)
        return Prompt(text, self._window)

    def undo(self) -> str:
        """Forget the last message and its answer. Returns that message."""
        if len(self.turns) < 2:
            raise UsageError("There is no message yet.")
        message, self.turns = self.turns[-2]["content"], self.turns[:-2]
        return message

    def clear(self, system: str | None = None) -> None:
        """An empty `system` leaves the template to its own system prompt."""
        self.turns = []
        if system is not None:
            self._system = [Message(role="system", content=system)] * bool(system)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Add it to a file of conversations."""
        if (path := Path(path)).suffix.lower() != ".jsonl":
            raise UsageError("The file's name must end in .jsonl, as in chats.jsonl.")
        if not self.turns:
            raise UsageError("There is no message yet.")
        fields = {"messages": [*self._system, *self.turns]}
        earlier = read_text(path).rstrip("\n") + "\n" if path.exists() else ""
        # What `gpt train` would refuse, such as an empty answer, is not added.
        example_of(Record(f"Not added to {path}", earlier.count("\n") + 1, fields))
        record = json.dumps(fields, ensure_ascii=False)
        with replacing(path) as scratch:
            scratch.write_text(f"{earlier}{record}\n".lstrip("\n"), encoding="utf-8")

    def reply(self, text: str) -> Iterator[Piece | Sample]:
        for event in stream(self._model, self.prompt(text), self._settings):
            if isinstance(event, Sample):
                self.turns += [
                    Message(role="user", content=text),
                    Message(role="assistant", content=event.text),
                ]
            yield event
