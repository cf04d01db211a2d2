"""How a job is run. Every choice here changes its speed and nothing else."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np

from gptcli.engine.cpu.fusion import compiled, is_compiled
from gptcli.engine.cpu.residency import PackedWeights
from gptcli.engine.cpu.threads import blas_on_free_cores, blas_threads, in_team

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


def packing_pays(parameters: int, bytes_each: int, batch: int) -> bool:
    """For decoding. BLAS is as fast on one row of float32, and the kernel takes time to load."""
    return parameters > LARGE and (bytes_each < 4 or batch > 1)
