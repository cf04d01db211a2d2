"""A stand-in for an array, which sees every NumPy call that is made on it.

Gradients, fused loops and replay all learn what a formula does by calling it on stand-ins. A
stand-in is not an array, so its numbers cannot leave unseen: a call is either handled or refused.
"""

import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gptcli.errors import GptError

Function = Callable[..., Any]

_DESCRIPTIONS = frozenset({"dtype", "ndim", "size", "strides", "itemsize", "flags"})


class Unsupported(GptError):
    """A call that this kind of stand-in cannot follow."""


class StandIn(NDArrayOperatorsMixin):
    __slots__ = ("value",)
    __hash__ = object.__hash__
    value: Any

    def apply(self, function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def refuse(self, what: str) -> NoReturn:
        raise Unsupported(f"`{what}` cannot be followed.")

    # Each of NumPy's ways to spell a call leads to `apply`.

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self.apply(
            ufunc if method == "__call__" else getattr(ufunc, method), inputs, options
        )

    def __array_function__(self, function: Function, _: Any, arguments: Any, options: Any) -> Any:
        return self.apply(function, arguments, options)

    def __getitem__(self, index: Any) -> Any:
        return self.apply(operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, values: Any) -> None:
        self.apply(operator.setitem, (self, index, values), {})

    def __getattr__(self, name: str) -> Any:
        if name in _DESCRIPTIONS:
            return getattr(self.value, name)
        if name.startswith("_") or not callable(getattr(np.ndarray, name)):
            raise AttributeError(name)
        return lambda *arguments, **options: self.apply(_method(name), (self, *arguments), options)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    @property
    def shape(self) -> Any:
        return self.value.shape

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r})"

    def __array__(self, *_: Any, **__: Any) -> Any:
        self.refuse("np.asarray")

    def __bool__(self) -> bool:
        self.refuse("if")

    def __float__(self) -> float:
        self.refuse("float")


@cache
def _method(name: str) -> Function:
    def call(x: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(x, name)(*arguments, **options)

    call.__name__ = name
    return call


def name_of(function: Function) -> str:
    """`np.sum(x)` and `x.sum()` are both "sum". `np.add.reduce` is "add.reduce"."""
    owner = getattr(function, "__self__", None)
    return (
        f"{owner.__name__}.{function.__name__}"
        if isinstance(owner, np.ufunc)
        else function.__name__
    )


def unwrapped(item: Any, read: Callable[[Any], Any] = operator.attrgetter("value")) -> Any:
    """With each stand-in's value in its place, also inside lists and tuples."""
    if isinstance(item, StandIn):
        return read(item)
    if type(item) in (list, tuple):
        return type(item)([unwrapped(each, read) for each in item])
    return {key: unwrapped(x, read) for key, x in item.items()} if type(item) is dict else item
