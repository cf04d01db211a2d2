"""A chat template in Go's language, which Ollama reads, from a model's own in Jinja.

Left alone, Ollama takes the built-in template that looks most like the model's, or none, and so
loses a default system prompt. Here the model's template is run on marked messages, and the text
that it puts around the marks is kept.
"""

import json
from dataclasses import dataclass

from gptcli.errors import GptError, note
from gptcli.text.chat import Message, render_chat
from gptcli.text.tokenizer import Tokenizer

_MARK = "\ufdd1"  # a code point that Unicode reserves for a program's internal use


@dataclass(frozen=True)
class _Frame:
    """The text around the messages of any conversation."""

    opening: str  # before the first question, with the default system prompt if there is one
    around_system: list[str]  # in its place: before and after a system prompt. Empty if it has none
    before_answer: str
    before_question: str  # each one but the first
    closing: str  # prompts the reply

    def around(self, questions: int, system: bool) -> list[str]:
        start = self.around_system if system else [self.opening]
        return [*start, *[self.before_answer, self.before_question] * (questions - 1), self.closing]


def go_template(tokenizer: Tokenizer) -> str:
    frame = _probed(tokenizer)
    opening = [_start(tokenizer, frame.opening)]
    if frame.around_system:
        before, after = frame.around_system
        opening = [
            "{{- if .System }}" + _start(tokenizer, before) + "{{ .System }}" + _text(after),
            "{{- else }}" + opening[0],
            "{{- end }}",
        ]
    # Ollama may drop a long chat's first question and keep its answer, which is then skipped.
    lines = [
        *opening,
        '{{- $last := "" }}',
        "{{- range .Messages }}",
        '{{- if eq .Role "user" }}',
        "  {{- if $last }}" + _text(frame.before_question) + "{{ end }}",
        "  {{- .Content }}{{ $last = .Role }}",
        '{{- else if and $last (eq .Role "assistant") }}' + _text(frame.before_answer),
        "  {{- .Content }}{{ $last = .Role }}",
        "{{- end }}",
        "{{- end }}",
        '{{- if eq $last "user" }}' + _text(frame.closing) + "{{ end }}",
    ]
    return "\n".join(lines)


def _probed(tokenizer: Tokenizer) -> _Frame:
    """Read from the shortest conversations, and checked on others."""
    opening, before_answer, before_question, closing = _around(tokenizer, 2, system=False)
    try:
        around_system = _around(tokenizer, 1, system=True)[:2]
    except GptError:
        note("This model's chat template takes no system prompt, so Ollama will ignore one.")
        around_system = []
    frame = _Frame(opening, around_system, before_answer, before_question, closing)
    for system in (False, True) if around_system else (False,):
        if any(_around(tokenizer, n, system) != frame.around(n, system) for n in (1, 2, 4)):
            raise GptError("The model's chat template does not write every turn in the same way.")
    if " a \n" not in render_chat(tokenizer, [Message(role="user", content=" a \n")]):
        note("This model's chat template trims each message. Ollama will keep the spaces.")
    return frame


def _around(tokenizer: Tokenizer, questions: int, system: bool) -> list[str]:
    """What the template writes before, between and after the messages."""
    roles = [*["system"] * system, *["user", "assistant"] * questions][:-1]
    contents = [f"{_MARK}Text {number}{_MARK}" for number in range(len(roles))]
    messages = [Message(role=r, content=c) for r, c in zip(roles, contents, strict=True)]
    parts = render_chat(tokenizer, messages).split(_MARK)
    if parts[1::2] != [content.strip(_MARK) for content in contents]:
        raise GptError("The model's chat template changes, drops or moves messages.")
    return parts[::2]


def _start(tokenizer: Tokenizer, text: str) -> str:
    """Where the tokenizer adds a start token, Ollama adds it to a chat too."""
    added = tokenizer.decode(tokenizer.added_around()[0])
    if not text.startswith(added):
        note(f"Ollama will start each chat with {added}, which the model's template does not.")
    return _text(text.removeprefix(added))


def _text(text: str) -> str:
    """As a string in Go, so that no brace or quote in it is read as syntax."""
    quoted = json.dumps(text, ensure_ascii=False)
    # A Modelfile's parser drops whatever is not printable.
    return "{{ " + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted) + " }}"
