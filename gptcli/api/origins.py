"""Marking each result with the call that made it. `checked` does so for every call of the API."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gptcli.errors import notes_kept
from gptcli.result import HasOrigin, Origin, Result, shortened

_INPUTS = ("text", "clean", "corrupt", "query")


def with_origin(call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
    """What the call returns: a result, a list or an iterator of them, or anything else."""
    notes: list[str] = []
    with notes_kept(notes):
        outcome = call()
    model = arguments.get("self")
    results = outcome if isinstance(outcome, list) else [outcome]
    if isinstance(outcome, Iterator):
        return _each_marked(outcome, origin_of(model, {}, _options(arguments), notes), notes)
    if not (results and isinstance(results[0], Result)):
        return outcome
    options, given = _options(arguments), {n: arguments[n] for n in _INPUTS if n in arguments}
    for index, result in enumerate(results):
        own = {"text": given["text"][index]} if results is outcome and "text" in given else given
        _mark(result, origin_of(model, own, options, notes, result.origin))
    return outcome


def origin_of(
    model: Any,
    inputs: Mapping[str, Any],
    options: Mapping[str, Any],
    notes: list[str],
    known: Origin = Result.origin,
) -> Origin:
    """`model` is a `Vocabulary`. For a function it is None, and its name is already `known`."""
    quoted = {name.capitalize(): _quoted(model, text) for name, text in inputs.items()}
    if model is None:
        return Origin(known.model, quoted, {**known.options, **options}, notes)
    return Origin(model.name, quoted, {**model._options, **options}, notes)


def made_from[AnyResult: Result](model: str, result: AnyResult, **options: Any) -> AnyResult:
    """For a function that finds its model by name."""
    _mark(result, Origin(model, options=options))
    return result


def _mark(result: HasOrigin, origin: Origin) -> None:
    object.__setattr__(result, "origin", origin)  # results are frozen


def _each_marked(items: Iterator[Any], origin: Origin, notes: list[str]) -> Iterator[Any]:
    while True:
        with notes_kept(notes):
            try:
                item = next(items)
            except StopIteration:
                return
        if isinstance(item, HasOrigin):
            _mark(item, origin)
        yield item


def _options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Of anything large, such as a file's words, only the fact that it was given is kept."""

    def is_small(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return len(value) <= 1000 and all(map(is_small, value))
        return value is None or isinstance(value, int | float | str)

    return {
        name: value if is_small(value) else True
        for name, value in arguments.items()
        if name not in ("self", "texts", *_INPUTS)
    }


def _quoted(model: Any, text: Any) -> str:
    if isinstance(text, str):
        return shortened(text)
    if text and isinstance(text[0], Mapping):
        return shortened("\n".join(f"{turn['role']}: {turn['content']}" for turn in text))
    return shortened(model.decode(text))
