"""What may stand for a text: a string, token ids or a chat history; or a list of those."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, Protocol, cast, overload

from gptcli.api.arguments import Index, checked
from gptcli.errors import UsageError, check_index
from gptcli.text.stream import TextStream
from gptcli.text.stretches import Span
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import Tokens, encoded
lazy from gptcli.text.chat import encode_chat
lazy from gptcli.text.conversations import Example, example_of, read_examples
lazy from gptcli.text.reading import read_file
lazy from gptcli.text.records import Record

History = Sequence[Mapping[str, str]]
Text = str | Sequence[Index] | History
Texts = Text | Sequence[Text]


class OneOrMany[**Options, Outcome](Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, text: Text = "", /, *args: Options.args, **kwargs: Options.kwargs
    ) -> Outcome: ...
    @overload
    def __call__(
        self, text: Sequence[Text], /, *args: Options.args, **kwargs: Options.kwargs
    ) -> list[Outcome]: ...


def one_or_many[**Options, Outcome](
    method: Callable[Concatenate[Any, Texts, Options], list[Outcome]],
) -> OneOrMany[Options, Outcome]:
    """The method gives a list. Its caller gets a list only for a list of texts."""

    @wraps(method)
    def call(self: Any, text: Texts = "", *args: Options.args, **kwargs: Options.kwargs) -> Any:
        results = method(self, text, *args, **kwargs)
        return results[0] if is_one(text) else results

    return cast(OneOrMany[Options, Outcome], checked(call))


def is_one(text: Texts) -> bool:
    return isinstance(text, str) or (len(text) > 0 and isinstance(text[0], int | Mapping))


def listed(text: Texts) -> Sequence[Any]:
    return [text] if is_one(text) else text


def as_strings(tokenizer: Tokenizer, text: Texts, chat: bool = False) -> list[str]:
    """Ids and histories become strings that carry their tokens along."""
    given = listed(text)
    if chat:
        given = [[{"role": "user", "content": x}] if x and isinstance(x, str) else x for x in given]
    return [one if isinstance(one, str) else _encoded(tokenizer, one) for one in given]


def as_paths(given: os.PathLike[str] | Iterable[Any], *, surely: bool) -> list[Path]:
    """Empty if it is texts. A string is a text, unless it names a folder or must be a path."""
    items = [given] if isinstance(given, str | os.PathLike) else given
    if not surely:
        is_folder = isinstance(given, str) and os.path.isdir(given)  # noqa: PTH112 - never raises
        has_path = isinstance(items, Sequence) and any(isinstance(x, os.PathLike) for x in items)
        if not (is_folder or has_path):
            return []
    names = list(items)
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise UsageError("--index and --passages need files or folders. Give them with -i.")
    return list(map(Path, names))


def as_examples(given: str | os.PathLike[str] | Iterable[Any]) -> Iterator[Example]:
    if isinstance(given, str | os.PathLike):
        yield from read_examples(read_file(Path(given), None), os.fspath(given))
        return
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise UsageError("conversations must be a file's name or a list.")
    if (
        isinstance(given, Sequence)
        and given
        and isinstance(given[0], Mapping)
        and "role" in given[0]
    ):
        given = [given]  # one history
    for number, one in enumerate(given, 1):
        fields = one if isinstance(one, Mapping) else {"messages": one}
        yield (
            one if isinstance(one, Example) else example_of(Record("The list", number, {**fields}))
        )


def messages(history: History) -> list[Any]:
    for message in history:
        if not {"role", "content"} <= message.keys():
            raise UsageError(f"A message needs a role and a content, and this has {list(message)}.")
    return list(map(dict, history))


def _encoded(tokenizer: Tokenizer, given: Sequence[Any]) -> str:
    if not given:
        return ""
    if isinstance(given[0], Mapping):
        given = encode_chat(tokenizer, messages(given))
    ids = [check_index("token", token, tokenizer.vocab_size) for token in given]
    stream, end = TextStream(tokenizer), 0
    pieces = [stream.add(token) for token in ids]
    pieces[-1] += stream.finish()
    spans: list[Span] = [(end, end := end + len(piece)) for piece in pieces]
    return encoded(Tokens("".join(pieces), ids, tokenizer.labels(ids), spans))
