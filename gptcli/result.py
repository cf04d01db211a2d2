"""What every result can do: save itself, show itself in a notebook, and say where it is from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, cast

lazy from gptcli.views.catalog import view_of
lazy from gptcli.views.formats import save
lazy from gptcli.views.notebook import bundle

_LONGEST_REPR, _LONGEST_VALUE = 200, 48
_HEAD, _TAIL = 110, 50  # the characters of a long text that a caption quotes


@dataclass(frozen=True)
class Origin:
    """The call that made a result, for its figure's caption. api/origins.py records it."""

    model: str = ""
    inputs: Mapping[str, str] = field(default_factory=dict)  # such as {"Text": "il gatto"}
    options: Mapping[str, Any] = field(default_factory=dict)  # those of `load`, and the call's own
    notes: Sequence[str] = ()  # what the call warned of


def shortened(text: str) -> str:
    """A text as a caption quotes it."""
    if len(text) <= _HEAD + _TAIL + 60:
        return str(text)
    return f"{text[:_HEAD]} … {text[-_TAIL:]} ({len(text):,} characters)"


class HasOrigin:
    origin = Origin()  # not a field of the dataclass, so it stays out of JSON and of ==


class Result(HasOrigin):
    def __init_subclass__(cls) -> None:
        # @dataclass would write a repr of every value, unless the class itself has one.
        cls.__repr__ = vars(cls).get("__repr__", Result.__repr__)  # type: ignore[method-assign]

    def save(self, path: str | os.PathLike[str]) -> None:
        """As `-o` does: the name ends in .json, .csv, .npy, .svg or .html."""
        save(Path(path), [view_of(self)])

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """Notebooks call this to show the result."""
        return bundle(self)

    def __repr__(self) -> str:
        names = [spec.name for spec in fields(cast(Any, self)) if spec.repr]
        return short_repr(self, [f"{name}={brief(getattr(self, name))}" for name in names])


def short_repr(owner: object, parts: Sequence[str]) -> str:
    """As many of the parts as fit in two lines."""
    shown: list[str] = []
    for part in parts:
        if len(", ".join([*shown, part])) > _LONGEST_REPR:
            shown.append("…")
            break
        shown.append(part)
    return f"{type(owner).__name__}({', '.join(shown)})"


def brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, str):
        return repr(value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "…")
    if getattr(value, "shape", ()):
        return f"<array {'×'.join(map(str, value.shape))}>"
    if isinstance(value, Sequence | Mapping):
        is_short = len(value) <= 12 and len(repr(value)) <= _LONGEST_VALUE
        return repr(value) if is_short else f"<{len(value):,} items>"
    return f"<{type(value).__name__}>" if is_dataclass(value) else repr(value)
