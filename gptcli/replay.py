"""Repeating a function's NumPy calls without its Python. Not needed to understand a transformer.

On small arrays, deciding what to compute takes longer than computing it. `record` runs a function
once, and lists each call that touches its arguments, with the very arrays that the call read and
wrote. Making those calls again gives the result for whatever the arguments hold by then.

Shapes and branches stay as they were recorded, so they must not depend on the numbers.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Calls = list[Callable[[], object]]
# Not kept on the arrays: Python's collector cannot see a cycle that passes through one.
_recording: ContextVar[Calls] = ContextVar("recording")


def record(
    function: Callable[..., NDArray[Any]], *arguments: NDArray[Any]
) -> tuple[NDArray[Any], Callable[[], None]]:
    """The function's result, and a function that computes it again, into the same array."""
    calls: Calls = []

    def again() -> None:
        for call in calls:
            call()

    token = _recording.set(calls)
    try:
        return _plain(function(*map(_watched, arguments))), again
    finally:
        _recording.reset(token)


def call_recorded(function: Callable[..., object], first: NDArray[Any], *others: Any) -> None:
    """Call a function that NumPy knows nothing of, and that writes into one of its arguments."""
    if isinstance(first, _Watched):
        _recording.get().append(call := partial(function, *_plain((first, *others))))
        call()
    else:
        function(first, *others)


class _Watched(np.ndarray[Any, Any]):
    """An array that depends on the arguments. A view of it needs no call: it follows by itself."""

    def __array_finalize__(self, parent: Any) -> None:
        assert not self.flags.owndata, "this copy would not be made again"

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **options: Any
    ) -> Any:
        assert np.ndarray not in map(type, out), "what reads this array would not be recorded"
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        call = partial(function, *_plain(inputs), **options)
        made = call(out=_plain(out)) if out else call()
        if np.isscalar(made):  # only good for a check, and that is made once
            return made
        _recording.get().append(partial(call, out=made))
        return _watched(made)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        made = (call := partial(function, *_plain(arguments), **options))()
        if function is not np.empty_like:
            _recording.get().append(lambda: np.copyto(made, call()))
        return _watched(made)

    def __setitem__(self, where: Any, values: Any) -> None:
        call_recorded(np.ndarray.__setitem__, self, where, values)

    def astype(self, dtype: Any) -> Any:  # type: ignore[override]
        (converted := np.empty_like(self, dtype))[...] = self
        return converted


def _watched(x: Any) -> Any:
    return tuple(map(_watched, x)) if isinstance(x, tuple) else x.view(_Watched)


def _plain(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(_plain, x))
    return x.view(np.ndarray) if isinstance(x, _Watched) else x
