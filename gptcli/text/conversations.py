"""Records that hold a conversation, in the shapes in which people share them."""

import ast
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, cycle
from pathlib import Path
from typing import Any

from gptcli.errors import GptError, note
from gptcli.text.chat import Message
from gptcli.text.lines import bad_line, blocks, excerpt
from gptcli.text.records import NOT_TEXT, Record, is_missing, read_records, record_kind

_WHOLE = ("messages", "conversations", "conversation")  # fields that hold every turn
_SYSTEM = ("system", "system_prompt")
_QUESTIONS = (
    *("instruction", "prompt", "question", "questions", "query", "domanda", "domande"),
    "input",
)
_ANSWERS = ("output", "completion", "answer", "answers", "response", "risposta", "risposte")
_ONLY_TOGETHER = (("user", "assistant"), ("q", "a"))  # alone, each may mean anything
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant"),
}


@dataclass(frozen=True)
class Example:
    source: str
    line: int
    messages: list[Message]
    answers: list[int]  # the messages to learn from, or to score

    def error(self, problem: str) -> GptError:
        return bad_line(self.source, self.line, problem)

    @property
    def answer_bytes(self) -> int:
        """The token that ends an answer counts as one."""
        return sum(len(self.messages[n]["content"].encode()) + 1 for n in self.answers)


def is_conversation(record: Record) -> bool:
    fields = _by_lower_name(record.fields)
    if {"role", "content"} <= fields.keys():
        raise record.error('this is a single message. Group each chat as {"messages": [...]}')
    if whole := _first(fields, _WHOLE):  # a column of that name may also be prose, or a count
        return "text" not in fields or isinstance(_listed(fields[whole]), list)
    return bool(_first(fields, _QUESTIONS) and _first(fields, _ANSWERS))


def example_of(record: Record) -> Example:
    try:
        turns = _turns(_by_lower_name(record.fields))
        messages = list(map(_message, turns))
    except ValueError as problem:
        raise record.error(str(problem)) from None
    # An opening greeting answers nothing. A weight of 0 is how OpenAI's files leave a turn out.
    answers = [
        number
        for number, (turn, message) in enumerate(zip(turns, messages, strict=True))
        if number and message["role"] == "assistant" and turn.get("weight", 1) != 0
    ]
    if not answers:
        raise record.error("this conversation has no answer by the assistant")
    if any(_is_blank(messages[number]["content"]) for number in answers):
        raise record.error("an answer in this conversation is empty")
    if any(m["role"] == "user" and _is_blank(m["content"]) for m in messages[: answers[-1]]):
        raise record.error("a question in this conversation is empty")
    return Example(record.source, record.line, messages, answers)


def read_examples(chunks: Iterable[str], source: str) -> Iterator[Example]:
    """The source's name says what kind of records these are; failing that, their start does."""
    chunks = chain([start := next(chunks := blocks(chunks), "")], chunks)
    is_json = start.lstrip().startswith(("{", "["))
    kind = record_kind(Path(source)) or ("json" if is_json else "table")
    return map(example_of, read_records(chunks, source, kind))


def _turns(fields: Mapping[str, Any]) -> list[Any]:
    if fields.get("tools") or fields.get("functions"):
        raise ValueError("this conversation uses tools, which gpt does not support")
    filled = {name: value for name, value in fields.items() if not _is_blank(value)}
    turns = [{"role": "system", "content": filled[name]} for name in _SYSTEM if name in filled]
    if whole := _first(filled, _WHOLE):
        if not isinstance(listed := _listed(filled[whole]), list):
            raise ValueError(f"its {whole!r} should be a list of messages, in JSON")
        return listed if listed[:1] == turns else turns + listed
    if not (_first(filled, _QUESTIONS) and (answers := _first(filled, _ANSWERS))):
        raise ValueError(_what_is_missing(fields, filled))
    read = {*_SYSTEM, "history", *_QUESTIONS, "context", answers, "id", ""}
    if others := [repr(name) for name in fields if name not in read]:
        note(f"The answer is the field {answers!r}. Not read: {excerpt(', '.join(others), 200)}.")
    turns += _history(filled.get("history", [])) + _question(filled)
    answer = filled[answers]
    return turns + (answer if _are_messages(answer) else [{"role": "assistant", "content": answer}])


def _what_is_missing(fields: Mapping[str, Any], filled: Mapping[str, Any]) -> str:
    for names in (_QUESTIONS, _ANSWERS, _WHOLE):
        if (name := _first(fields, names)) and not _first(filled, names):
            return f"its {name!r} is empty"
    return (
        "this record is not a conversation. It needs 'messages', or a 'question' and an 'answer', "
        f"and has only {', '.join(map(repr, fields))[:200] or 'no fields'}"
    )


def _history(value: Any) -> list[Any]:
    if _are_messages(pairs := _listed(value)):
        return list(pairs)
    if not (
        isinstance(pairs, list) and all(isinstance(x, list | tuple) and len(x) == 2 for x in pairs)
    ):
        raise ValueError("its 'history' should be a list of [question, answer] pairs")
    roles = cycle(("user", "assistant"))
    return [{"role": next(roles), "content": text} for pair in pairs for text in pair]


def _question(fields: Mapping[str, Any]) -> list[Any]:
    """Every field that the answer may depend on, as Alpaca joins its instruction and input."""
    parts = [fields[name] for name in (*_QUESTIONS, "context") if name in fields]
    if _are_messages(parts[0]):
        return [turn | {"weight": 0} for turn in parts[0]]
    return [{"role": "user", "content": "\n\n".join(dict.fromkeys(map(_text, parts)))}]


def _message(turn: Any) -> Message:
    if not isinstance(turn, dict) or not turn.keys() & {"content", "value", "tool_calls"}:
        raise ValueError('a message should look like {"role": "user", "content": "…"}')
    if turn.get("tool_calls") or turn.get("function_call"):
        raise ValueError("this conversation calls a tool, which gpt does not support")
    if (role := str(turn.get("role", turn.get("from"))).strip().lower()) not in _ROLES:
        raise ValueError(f"the role {role[:30]!r} is not system, user or assistant")
    return Message(role=_ROLES[role], content=_text(turn.get("content", turn.get("value"))))


def _text(value: Any) -> str:
    if is_missing(value):
        return ""
    if isinstance(value, list) and all(isinstance(x, dict) and "text" in x for x in value):
        return "".join(_text(part["text"]) for part in value)
    if not isinstance(value, str | int | float):
        raise ValueError(f"{excerpt(str(value))} is not text")
    text = value if isinstance(value, str) else json.dumps(value)
    if stray := NOT_TEXT.search(text):
        raise ValueError(f"a message holds \\u{ord(stray[0]):04x}, which is not text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _listed(value: Any) -> Any:
    """A table's cell holds a list as JSON, or as Python prints one if pandas wrote it."""
    if isinstance(value, str) and value.startswith("["):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return read(value)
    return value


def _is_blank(value: Any) -> bool:
    return is_missing(value) or (isinstance(value, str) and not value.strip())


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(x, dict) and "role" in x for x in value)


def _by_lower_name(fields: Mapping[str, Any]) -> dict[str, Any]:
    named = {name.strip().rstrip(":").lower(): value for name, value in fields.items()}
    for asks, answers in _ONLY_TOGETHER:
        if asks in named and answers in named and not _first(named, _QUESTIONS + _ANSWERS):
            named["question"], named["answer"] = named.pop(asks), named.pop(answers)
    return named


def _first(fields: Mapping[str, Any], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in fields), None)
