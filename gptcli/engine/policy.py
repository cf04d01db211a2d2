"""How a job is run. Apart from `precision`, each choice here changes only its speed."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Literal, Protocol

import numpy as np

from gptcli.engine.cpu.fusion import compiled, is_compiled
from gptcli.engine.cpu.products import in_bfloat16
from gptcli.engine.cpu.residency import PackedWeights
from gptcli.engine.cpu.threads import blas_on_free_cores, blas_threads, helpers, in_team, team
from gptcli.errors import note
lazy from gptcli.engine.cpu import bfloat16

Precision = Literal["float32", "bfloat16"]  # of the numbers that matrix products multiply

ENDLESS = math.inf  # tokens: training, or any job that will go on for long
LARGE = 20_000_000  # parameters; from here on, the time goes into reading weights
_MANY_TEXTS = 64  # at once are a sign that more will follow
_MANY_NUMBERS = 6_000_000  # in the residual stream; they repay a tenth of a second of compiling


class Shape(Protocol):
    @property
    def layers(self) -> int: ...
    @property
    def width(self) -> int: ...


def job(
    shape: Shape, tokens: float, texts: int = 1, weights: Mapping[str, Any] | None = None
) -> AbstractContextManager[None]:
    """Callers say how much is coming. A job inside a long one counts as long."""
    is_packed = isinstance(weights, PackedWeights)
    if is_compiled() and in_team.get():  # all is settled already
        return nullcontext()
    is_long = texts >= _MANY_TEXTS or tokens * shape.layers * shape.width > _MANY_NUMBERS
    # The kernel for packed weights has threads of its own, and BLAS's would spin against them.
    blas = blas_threads(1) if is_packed else blas_on_free_cores()
    return _settled(is_long or is_packed or is_compiled(), blas)


@contextmanager
def _settled(is_long: bool, blas: AbstractContextManager[None]) -> Iterator[None]:
    # exp may overflow harmlessly, and Apple's BLAS raises false alarms.
    with compiled(is_long), blas, np.errstate(all="ignore"):
        yield


def rounded_to(precision: Precision) -> AbstractContextManager[None]:
    is_wanted = precision == "bfloat16"
    return nullcontext() if is_wanted == in_bfloat16.get() else _rounding(is_wanted)


@contextmanager
def _rounding(is_wanted: bool) -> Iterator[None]:
    """BLAS has threads of its own. A bfloat16 product has to be lent some."""
    token = in_bfloat16.set(is_wanted)
    with ExitStack() as stack:
        stack.callback(in_bfloat16.reset, token)
        if is_wanted and not (in_team.get() or helpers.get()):
            stack.enter_context(stack.enter_context(team()).lent())
        yield


def usable_precision(asked: Precision | None) -> Precision:
    """What was asked for, if this processor has it. None asks for the faster."""
    if asked == "float32":
        return asked
    if asked and not bfloat16.is_available():
        note("This processor has no bfloat16 arithmetic that gpt can use, so it keeps float32.")
    return "bfloat16" if (bfloat16.is_available if asked else bfloat16.is_faster)() else "float32"


def packing_pays(parameters: int, bytes_each: int, batch: int) -> bool:
    """For decoding. BLAS is as fast on one row of float32, and the kernel takes time to load."""
    return parameters > LARGE and (bytes_each < 4 or batch > 1)
