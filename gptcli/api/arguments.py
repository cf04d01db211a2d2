"""Holding a call's arguments to its annotations, as the command line holds its options."""

import difflib
import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    ParamSpec,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

from gptcli.errors import UsageError

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_SURROGATE = re.compile("[\ud800-\udfff]")
_NAMES = {int: "a whole number", float: "a number", str: "a text", bool: "True or False"}


@dataclass(frozen=True)
class AtLeast:
    least: int


Count = Annotated[int, AtLeast(1)]
Index = Annotated[int, AtLeast(0)]


def checked(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """A wrong argument is a UsageError. NumPy's numbers and any iterable become Python's own."""

    @cache
    def expected() -> tuple[inspect.Signature, dict[str, Any]]:
        hints = get_type_hints(function, include_extras=True)
        hints.pop("return")
        for name, hint in list(hints.items()):
            if get_origin(hint) is Unpack:
                hints |= get_type_hints(get_args(hints.pop(name))[0], include_extras=True)
        return inspect.signature(function), hints

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        signature, hints = expected()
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
                value.update({key: _argument(key, x, hints[key]) for key, x in value.items()})
            elif kind is inspect.Parameter.VAR_POSITIONAL:
                bound.arguments[name] = [_argument(name, x, hints[name]) for x in value]
            elif name in hints:
                bound.arguments[name] = _argument(name, value, hints[name])
        return function(*bound.args, **bound.kwargs)

    return call


def _argument(name: str, value: Any, hint: Any) -> Any:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        value = value.tolist() if hasattr(value, "tolist") else list(value)
    try:
        return _converted(value, hint)
    except TypeError:
        raise UsageError(f"{name} must be {_described(hint)}, not {value!r:.60}.") from None


def _converted(value: Any, hint: Any) -> Any:
    """TypeError if the value is not what the hint says."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        for option in parts[:-1]:
            try:
                return _converted(value, option)
            except TypeError:
                continue
        return _converted(value, parts[-1])
    if kind is Annotated and (value := _converted(value, parts[0])) >= parts[1].least:
        return value
    if kind is Sequence and isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return [_converted(item, parts[0]) for item in value]
    if kind is Literal and value in parts:
        return value
    if kind in (int, float) and isinstance(
        value, numbers.Integral if kind is int else numbers.Real
    ):
        return kind(value)
    if kind is bool and value in (True, False):
        return bool(value)
    if kind is str and isinstance(value, str) and (half := _SURROGATE.search(value)):
        raise UsageError(f"A text holds \\u{ord(half[0]):x}, which is only half of a character.")
    if kind not in (Annotated, Literal, Sequence) and isinstance(value, kind):
        return value
    raise TypeError


def _described(hint: Any) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return " or ".join(dict.fromkeys(map(_described, parts)))
    if kind is Annotated:
        return f"{_described(parts[0])} from {parts[1].least} up"
    if kind is Sequence:
        return f"a list, each item {_described(parts[0])}"
    if kind is Literal:
        return " or ".join(map(repr, parts))
    return _NAMES.get(kind) or ("None" if kind is type(None) else f"a {kind.__name__}")
