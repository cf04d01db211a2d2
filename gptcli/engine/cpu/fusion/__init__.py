"""Running a NumPy formula as one loop.

NumPy goes over a whole array once for each `+` and `*`. In a long job, a function marked `@fused`
takes each row through all of its arithmetic while the row is in the processor's cache, and so does
its gradient. A formula that cannot be compiled, or whose loop disagrees with NumPy on a trial,
is simply left to NumPy.

    trace.py    calls the formula on stand-ins, to list its steps
    emit.py     writes those steps as a loop, in LLVM's language
    native.py   has the loop compiled, and compares it with the formula
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, cast

import numpy as np

from gptcli.engine.autograd import Op, Tracked, all_at_once
from gptcli.engine.stand_in import Function, StandIn
lazy from gptcli.engine.cpu.fusion.native import Loop, compile_backward, compile_forward

_compiling = ContextVar("compiling", default=False)


@contextmanager
def compiled(when: bool) -> Iterator[None]:
    token = _compiling.set(when)
    try:
        yield
    finally:
        _compiling.reset(token)


def is_compiled() -> bool:
    return _compiling.get()


def fused(formula: Op) -> Op:
    """Positional arguments are arrays, numbers or None. Keywords are constants of the formula."""
    versions: dict[tuple[Any, ...], Function] = {}

    @wraps(formula)
    def run(*arguments: Any, **constants: Any) -> Any:
        if not _compiling.get():
            return formula(*arguments, **constants)
        # All that a loop depends on. This runs for every call, so it is one plain loop.
        parts: list[Any] = [*constants.values()]
        for x in arguments:
            parts.append(kind := type(x))
            if kind is np.ndarray or issubclass(kind, StandIn):
                x = x if kind is np.ndarray else x.value
                shape = x.shape
                parts += x.dtype, len(shape) > 1, shape and shape[-1] > 1 and x.strides[-1]
        key = tuple(parts)
        if (version := versions.get(key)) is None:
            version = versions[key] = _version(partial(formula, **constants), arguments)
        return version(*arguments)

    return cast(Op, run)


def _version(formula: Function, arguments: tuple[Any, ...]) -> Function:
    tracked = [place for place, x in enumerate(arguments) if isinstance(x, Tracked)]
    if not (forward := compile_forward(formula, arguments)):
        return formula
    if not tracked:
        return forward
    backward = compile_backward(formula, arguments, tracked)
    return partial(_with_gradient, forward, backward, tracked) if backward else formula


def _with_gradient(forward: Loop, backward: Loop, tracked: list[int], *arguments: Any) -> Any:
    y = forward(*(values := [x.value if type(x) is Tracked else x for x in arguments]))
    kept = [
        x if is_read else None for x, is_read in zip([y, *values], backward.reads[1:], strict=True)
    ]

    def gradients(dy: Any) -> Any:
        is_ready = dy.strides[-1] == 4 and dy.dtype == np.float32
        return backward(dy if is_ready else np.ascontiguousarray(dy, np.float32), *kept)

    return Tracked(y, all_at_once([arguments[place].node for place in tracked], gradients))
