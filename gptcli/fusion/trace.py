"""Listing the steps of a formula, by calling it on stand-ins for its arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# As in a ufunc's signature: a row of n numbers, one number for each row, or a plain number.
Kind = Literal["(n)", "(1)", "()"]
REDUCTIONS = ("sum", "max")


@dataclass(frozen=True)
class Step:
    operation: str  # a ufunc's name, a reduction, or "length"
    result: "StandIn"
    operands: tuple["StandIn | float", ...]


class StandIn(NDArrayOperatorsMixin):
    """Notes what is done to it. Like an array, it can be changed in place."""

    __hash__ = object.__hash__

    def __init__(self, kind: Kind, steps: list[Step]) -> None:
        self.kind, self._steps = kind, steps

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Any, out: Sequence["StandIn"] = ()
    ) -> Any:
        if method != "__call__":
            return NotImplemented
        is_row = any(isinstance(x, StandIn) and x.kind == "(n)" for x in operands)
        result = out[0] if out else StandIn("(n)" if is_row else "(1)", self._steps)
        self._steps.append(Step(ufunc.__name__, result, operands))
        return result

    def sum(self, axis: Literal[-1], keepdims: Literal[True]) -> "StandIn":
        return self._of_row("sum", self)

    def max(self, axis: Literal[-1], keepdims: Literal[True]) -> "StandIn":
        return self._of_row("max", self)

    def mean(self, axis: Literal[-1], keepdims: Literal[True]) -> Any:
        return self.sum(axis, keepdims) / self._of_row("length")

    def _of_row(self, operation: str, *operands: "StandIn") -> "StandIn":
        self._steps.append(Step(operation, result := StandIn("(1)", self._steps), operands))
        return result


@dataclass(frozen=True)
class Program:
    inputs: list[StandIn]
    steps: list[Step]
    returned: Any  # a stand-in, None, or a tuple of them

    @property
    def results(self) -> tuple[StandIn | None, ...]:
        return self.returned if isinstance(self.returned, tuple) else (self.returned,)

    @property
    def outputs(self) -> list[StandIn]:
        """All that outlives the call: what is returned, and the inputs that are changed."""
        written, lasting = {step.result for step in self.steps}, (*self.results, *self.inputs)
        return [x for x in dict.fromkeys(lasting) if x in written]


def trace(formula: Callable[..., Any], kinds: Sequence[Kind | None]) -> Program:
    steps: list[Step] = []
    arguments = [kind and StandIn(kind, steps) for kind in kinds]
    return Program([x for x in arguments if x is not None], steps, formula(*arguments))
