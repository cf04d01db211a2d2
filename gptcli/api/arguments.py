"""Holding a call's arguments to its annotations, as the command line holds its options."""

import difflib
import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, wraps
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

from gptcli.api.origins import with_origin
from gptcli.errors import UsageError

_SURROGATE = re.compile("[\ud800-\udfff]")
_NUMBERS = {int: numbers.Integral, float: numbers.Real}
_NAMES = {int: "a whole number", float: "a number", str: "a text", bool: "True or False"}


@dataclass(frozen=True)
class AtLeast:
    least: int


Count = Annotated[int, AtLeast(1)]
Index = Annotated[int, AtLeast(0)]


def checked[**Arguments, Outcome](
    function: Callable[Arguments, Outcome],
) -> Callable[Arguments, Outcome]:
    """A wrong argument is a UsageError. NumPy's numbers and any iterable become Python's own.

    A result remembers the call, so that its figure can say what it shows.
    """

    @cache
    def expected() -> tuple[inspect.Signature, dict[str, Any], dict[str, Any]]:
        hints = {name: x for name, x in function.__annotations__.items() if name != "return"}
        for name, hint in list(hints.items()):
            if get_origin(hint) is Unpack:
                hints |= get_type_hints(get_args(hints.pop(name))[0], include_extras=True)
        signature = inspect.signature(function)
        defaults = {
            n: p.default for n, p in signature.parameters.items() if p.default is not p.empty
        }
        return signature, hints, defaults

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        signature, hints, defaults = expected()
        for name in kwargs.keys() - hints.keys():
            near = difflib.get_close_matches(name, hints, 1, 0.5)
            advice = f"Did you mean {near[0]}?" if near else f"It has: {', '.join(hints)}."
            raise UsageError(f"{function.__name__}() has no argument {name!r}. {advice}")
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"{function.__name__}(): {error}.") from None
        for name, value in bound.arguments.items():
            if (kind := signature.parameters[name].kind) is inspect.Parameter.VAR_KEYWORD:
                value.update({key: argument(key, x, hints[key]) for key, x in value.items()})
            elif kind is inspect.Parameter.VAR_POSITIONAL:
                bound.arguments[name] = [argument(name, x, hints[name]) for x in value]
            elif name in hints:
                bound.arguments[name] = argument(name, value, hints[name])
        given = defaults | bound.arguments | bound.kwargs
        outcome: Outcome = with_origin(partial(function, *bound.args, **bound.kwargs), given)
        return outcome

    return call


def argument(name: str, value: Any, hint: Any) -> Any:
    is_lazy = any(_parts(each)[0] is Iterable for each in (hint, *get_args(hint)))
    if _is_list_like(value) and not is_lazy:
        value = value.tolist() if hasattr(value, "tolist") else list(value)
    try:
        return _converted(value, hint)
    except TypeError:
        raise UsageError(f"{name} must be {_described(hint)}, not {value!r:.60}.") from None


def _converted(value: Any, hint: Any) -> Any:
    """TypeError if the value is not what the hint says."""
    kind, parts = _parts(hint)
    if kind in (Union, UnionType):
        for option in parts[:-1]:
            try:
                return _converted(value, option)
            except TypeError:
                continue
        return _converted(value, parts[-1])
    if kind is Annotated and (value := _converted(value, parts[0])) >= parts[1].least:
        return value
    if kind is Sequence and _is_list_like(value):
        items, takes_strings = list(value), str in (parts[0], *get_args(parts[0]))
        if takes_strings and all(isinstance(x, str) for x in items):  # many lines, quickly
            return [x if x.isascii() else _converted(x, str) for x in items]
        return [_converted(item, parts[0]) for item in items]
    if kind is Mapping and isinstance(value, Mapping):
        return {_converted(key, parts[0]): _converted(x, parts[1]) for key, x in value.items()}
    if kind is Literal and value in parts:
        return value
    if kind in _NUMBERS and isinstance(value, _NUMBERS[kind]):
        return kind(value)
    if kind is bool and value in (True, False):
        return bool(value)
    if kind is str and isinstance(value, str) and (half := _SURROGATE.search(value)):
        raise UsageError(f"A text holds \\u{ord(half[0]):x}, which is only half of a character.")
    if kind not in (Annotated, Literal, Sequence) and isinstance(value, kind):
        return value
    raise TypeError


def _is_list_like(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _parts(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(hint) or hint, get_args(hint)


def _described(hint: Any) -> str:
    kind, parts = _parts(hint)
    if parts[:2] == (str, Sequence[Index]):
        return "a text, token ids or a chat history"
    if kind in (Union, UnionType):
        return " or ".join(dict.fromkeys(map(_described, parts)))
    if kind is Annotated:
        return f"{_described(parts[0])} from {parts[1].least} up"
    if kind is Sequence:
        return f"a list, each item {_described(parts[0])}"
    if kind is Literal:
        return " or ".join(map(repr, parts))
    return _NAMES.get(kind) or ("None" if kind is type(None) else f"a {kind.__name__}")
