"""Repeating a function's NumPy calls without its Python.

On small arrays, deciding what to compute takes longer than computing it. `record` runs a function
once on stand-ins, and lists each call with the very arrays that it read and wrote. Making those
calls again gives the result for whatever the arguments hold by then.

A function that looks at its numbers, or makes a call that is not known here, is Unsupported.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.stand_in import Function, StandIn, name_of, unwrapped

Calls = list[Callable[[], object]]

_VIEWS = {"getitem", "reshape", "swapaxes", "transpose", "view", "broadcast_to", "expand_dims"}
# These change no argument, and the shape of their result does not depend on the numbers.
_PURE = {"sum", "mean", "max", "min", "var", "std", "cumsum"}
_PURE |= {"clip", "concatenate", "astype", "copy"}


def record(function: Callable[..., Array], *arguments: Array) -> tuple[Array, Callable[[], None]]:
    """The function's result, and a function that computes it again, into the same array."""
    calls: Calls = []

    def again() -> None:
        for call in calls:
            call()

    return unwrapped(function(*(Recorded(x, calls) for x in arguments))), again


def call_recorded(function: Function, first: Array, *others: Any) -> None:
    """Call a function that NumPy knows nothing of, and that writes into its last argument."""
    if isinstance(first, Recorded):
        first.calls.append(call := partial(function, *unwrapped((first, *others))))
        call()
    else:
        function(first, *others)


class Recorded(StandIn):
    __slots__ = ("calls",)

    def __init__(self, value: Array, calls: Calls) -> None:
        self.value, self.calls = value, calls

    def apply(self, function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name, out = name_of(function), options.pop("out", ())
        if not all(x is None or isinstance(x, Recorded) for x in out):
            self.refuse("out=")  # what reads that array would not be recorded
        call = partial(function, *unwrapped(arguments), **unwrapped(options))
        if isinstance(function, np.ufunc):
            made = call(out=unwrapped(out)) if out else call()
            if type(made) is tuple:
                self.calls.append(partial(call, out=made))
                return tuple(Recorded(x, self.calls) for x in made)
            self.calls.append(partial(call, out=(made := np.asarray(made))))
            return Recorded(made, self.calls)
        if out or (name in ("getitem", "setitem") and _has_stand_in(arguments[1])):
            self.refuse(name)
        if name == "setitem":
            self.calls.append(call)
            return call()
        if name not in (*_VIEWS, *_PURE, "empty_like") and (name, len(arguments)) != ("where", 3):
            self.refuse(name)
        made = np.asarray(call())
        if name != "empty_like" and not (name in _VIEWS and np.may_share_memory(made, self.value)):
            self.calls.append(lambda: np.copyto(made, call()))  # a view follows by itself
        return Recorded(made, self.calls)


def _has_stand_in(index: Any) -> bool:
    return any(isinstance(x, StandIn) for x in (index if type(index) is tuple else [index]))
