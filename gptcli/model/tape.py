"""Backpropagation: record each op as it runs, then apply the chain rule in reverse.

An op returns its output and a `backward` function. Given the gradient of the loss with respect
to the output, `backward` returns the gradient with respect to each positional input. It runs at
most once, so it may reuse the op's own buffers, but it never changes the gradient it is given.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from gptcli.model.arrays import Array

Inputs = ParamSpec("Inputs")
Output = TypeVar("Output")
Gradients: TypeAlias = Sequence[Array | None]
Backward: TypeAlias = Callable[..., Gradients]


class Tape:
    def __init__(self) -> None:
        self.steps: list[tuple[tuple[Any, ...], Any, Backward]] = []

    @np.errstate(all="ignore")
    def gradients(self, output: Array, seed: Array, sources: Sequence[Array]) -> list[Array]:
        """The gradient of sum(output * seed) with respect to each source. Empties the tape."""
        known = {id(output): seed}  # arrays are told apart by identity
        wanted = {id(source) for source in sources}
        needed = wanted | {key for _, result, _ in self.steps for key in _keys(result)}
        found: dict[int, Array] = {}
        while self.steps:
            inputs, result, backward = self.steps.pop()
            keys = _keys(result)
            if not any(key in known for key in keys):
                continue
            found.update({key: known[key] for key in keys if key in wanted and key not in found})
            upstream = [known.pop(key) for key in keys]
            for array, gradient in zip(inputs, backward(*upstream), strict=True):
                if gradient is not None and id(array) in needed:
                    # An array that is used twice collects the gradient of both uses.
                    earlier = known.get(id(array))
                    known[id(array)] = gradient if earlier is None else earlier + gradient
        known |= found
        return [known[id(s)] if id(s) in known else np.zeros_like(s) for s in sources]


def _keys(result: Array | tuple[Array, ...]) -> list[int]:
    return [id(part) for part in result] if isinstance(result, tuple) else [id(result)]


_active: ContextVar[Tape | None] = ContextVar("tape", default=None)  # one for each thread


@contextmanager
def recording() -> Iterator[Tape]:
    token = _active.set(tape := Tape())
    try:
        yield tape
    finally:
        _active.reset(token)


def differentiable(op: Callable[Inputs, tuple[Output, Backward]]) -> Callable[Inputs, Output]:
    """Callers get the op's output. Its `backward` goes on the tape, or is dropped if none runs."""

    @wraps(op)
    def run(*inputs: Inputs.args, **settings: Inputs.kwargs) -> Output:
        output, backward = op(*inputs, **settings)
        if (tape := _active.get()) is not None:
            tape.steps.append((inputs, output, backward))
        return output

    return run


def is_recording() -> bool:
    return _active.get() is not None
