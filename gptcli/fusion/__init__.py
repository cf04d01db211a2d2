"""Running a NumPy formula as one loop. Nothing here is needed to understand a transformer.

NumPy goes over a whole array once for each `+` and `*`. Inside `with compiled():`, a function
marked `@fused` takes each row through all of its arithmetic while the row is in the processor's
cache. The formula is written once, and both ways agree to float32 rounding.

    trace.py    calls the function on stand-ins, to list its steps
    emit.py     writes those steps as a loop, in LLVM's language
    native.py   has LLVM compile the loop, and hands it to NumPy as a ufunc
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

Formula = TypeVar("Formula", bound=Callable[..., Any])

_compiled = ContextVar("compiled", default=False)


@contextmanager
def compiled(when: bool = True) -> Iterator[None]:
    """For work that is long enough to repay about a tenth of a second of compiling."""
    token = _compiled.set(when or _compiled.get())
    try:
        yield
    finally:
        _compiled.reset(token)


def fused(formula: Formula) -> Formula:
    """Mark a function that treats each row (the last axis) on its own.

    Positional arguments are arrays, numbers or None. Keywords are constants of the formula.
    """
    versions: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @wraps(formula)
    def run(*arguments: Any, **constants: Any) -> Any:
        if not _compiled.get():
            return formula(*arguments, **constants)
        kinds = [
            (x.dtype, x.shape[-1] > 1 and x.strides[-1]) if isinstance(x, np.ndarray) else type(x)
            for x in arguments
        ]
        if (version := versions.get(key := (*kinds, *constants.items()))) is None:
            from gptcli.fusion.native import compile_for

            version = versions[key] = compile_for(formula, arguments, constants)
        return version(*arguments)

    return cast(Formula, run)
