"""What `--pairs` and `--ablate-with` read: a file of records, or from Python a list."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from gptcli.analysis.labelled import records_in
from gptcli.analysis.pairs import Prompt
from gptcli.api.arguments import Index, argument
from gptcli.api.inputs import Text
from gptcli.errors import GptError, UsageError
from gptcli.text.lines import excerpt, line_groups
from gptcli.text.reading import read_file
from gptcli.text.records import NOT_TEXT, Record, is_missing, record_kind

Given = str | os.PathLike[str] | Iterable[Any]
AsString = Callable[[Any], str]  # of a text, ids or a history; it applies the chat template

_LIST = "The list"


def source_name(given: Given) -> str:
    if isinstance(given, str | os.PathLike):
        return "stdin" if given == "-" else os.fspath(given)
    return _LIST


def prompts_of(
    given: Given, encoding: str | None, as_string: AsString, *, corrupt: bool
) -> Callable[[], Iterable[Prompt]]:
    """A function that goes through them once more. What can be read only once is kept."""

    def prompt(record: Record) -> Prompt:
        return Prompt(
            as_string(_field(record, "clean", Text)),
            as_string(_field(record, "corrupt", Text)) if corrupt else None,
            _field(record, "target", str | Index),
            _field(record, "versus", str | Index) if _has(record, "versus") else None,
            record,
        )

    if isinstance(given, str | os.PathLike):
        records = partial(_records, given, encoding)
        if Path(given).is_file():
            return lambda: map(prompt, records())
        return list(map(prompt, records())).__iter__
    if isinstance(given, Mapping):
        raise UsageError("pairs must be a file's name or a list of dicts.")
    return [prompt(_listed(number, one)) for number, one in enumerate(given, 1)].__iter__


def texts_of(given: Given, as_string: AsString) -> Iterator[str]:
    """A plain file's lines; of a record, its `text`, or else both texts of its pair."""
    items: Iterable[Any]
    if not isinstance(given, str | os.PathLike):
        items = (
            _listed(n, x) if isinstance(x, Mapping) else x for n, x in enumerate(given, 1) if x
        )
    elif record_kind(Path(given)):
        items = _records(given, None)
    else:
        items = chain.from_iterable(line_groups(read_file(Path(given)), os.fspath(given)))
    for item in items:
        if not isinstance(item, Record):
            yield as_string(argument("ablate_with", item, Text))
        elif "text" in item.fields:
            yield from [as_string(_field(item, "text", Text))] if _has(item, "text") else []
        else:
            names = [name for name in ("clean", "corrupt") if _has(item, name)] or ["text"]
            yield from (as_string(_field(item, name, Text)) for name in names)


def _records(name: str | os.PathLike[str], encoding: str | None) -> Iterator[Record]:
    for record in records_in(Path(name), encoding):
        yield Record(record.source, record.line, _by_name(record.fields))


def _listed(number: int, fields: Any) -> Record:
    if not isinstance(fields, Mapping):
        raise Record(_LIST, number, {}).error("a pair should be a dict, with 'clean' and 'target'")
    return Record(_LIST, number, _by_name(fields))


def _by_name(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {str(name).strip().lower(): value for name, value in fields.items()}


def _has(record: Record, name: str) -> bool:
    value = record.fields.get(name)
    return not (is_missing(value) or (isinstance(value, str) and not value))


def _field(record: Record, name: str, kind: Any) -> Any:
    if name not in record.fields:
        others = excerpt(", ".join(map(repr, record.fields)), 120)
        raise record.error(f"this record has no {name!r}" + f", only {others}" * bool(others))
    if not _has(record, name):
        raise record.error(f"its {name!r} is empty")
    if isinstance(value := record.fields[name], str):
        if stray := NOT_TEXT.search(value):
            raise record.error(f"its {name!r} holds \\u{ord(stray[0]):04x}, which is not text")
        return value
    if record.source != _LIST:  # there, 12 could be a token's id or its spelling
        raise record.error(f"its {name!r} is {excerpt(str(value))}, and should be text in quotes")
    try:
        return argument(f"its {name!r}", value, kind)
    except GptError as error:
        raise record.error(error.message.removesuffix(".")) from None
