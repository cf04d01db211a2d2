"""From a formula to a compiled loop, which is checked against that formula."""

from collections.abc import Sequence
from contextvars import Context
from operator import itemgetter
from typing import Any

import numpy as np

from gptcli.arrays import example
from gptcli.engine.autograd import gradients, track
from gptcli.engine.cpu.fusion.emit import Sweeps, emit
from gptcli.engine.cpu.fusion.trace import Kind, Program, Symbol, trace
from gptcli.engine.cpu.ufuncs import ufunc
from gptcli.engine.stand_in import Function, Unsupported, unwrapped

_FLOAT = np.dtype(np.float32)


class Loop:
    """A compiled formula. It is called as the formula is, and returns what that returns."""

    def __init__(self, program: Program) -> None:
        sweeps = Sweeps(program)
        ins, outs = [*sweeps.inputs, *sweeps.scratch], sweeps.outputs
        signature = "->".join(",".join(x.kind for x in side) for side in (ins, outs))
        self._ufunc = ufunc(emit(sweeps), signature)
        self.reads = [x in sweeps.inputs or x in program.results for x in program.arguments]
        self._scratch_rows = len(sweeps.scratch)
        # Where each array is, in a call's arguments, then None, the scratch rows and the outputs.
        steps = [*program.arguments, None, *sweeps.scratch, *outs]
        place, nothing = {step: n for n, step in enumerate(steps)}, len(program.arguments)
        self._a_row = next(place[x] for x in sweeps.inputs if x.kind == "(n)")
        given = [*map(place.get, sweeps.inputs), *range(nothing + 1, len(steps) - len(outs))]
        made_by_numpy = [nothing] * (len(outs) - len(program.changed))
        self._passed = itemgetter(*given, *map(place.get, program.changed), *made_by_numpy)
        results = [place[x] for x in program.results]
        is_many = program.returns_tuple
        self._returned = (lambda xs: [xs[n] for n in results]) if is_many else itemgetter(*results)

    def __call__(self, *arguments: Any) -> Any:
        arrays = (*arguments, None)
        if self._scratch_rows:
            width = arguments[self._a_row].shape[-1]
            arrays += tuple([np.zeros(width, _FLOAT) for _ in range(self._scratch_rows)])
        made = self._ufunc(*self._passed(arrays))
        return self._returned(arrays + (made if type(made) is tuple else (made,)))


def compile_forward(formula: Function, arguments: Sequence[Any]) -> Loop | None:
    """The formula for arguments like these, if they are rows of float32."""
    values = unwrapped(arguments)
    arrays = [x for x in values if isinstance(x, np.ndarray)]
    strides = {x.strides[-1] for x in arrays if x.ndim and x.shape[-1] > 1}
    if {x.dtype for x in arrays} != {np.dtype("f")} or strides != {4}:
        return None
    kinds = list(map(_kind, values))
    return _compiled(formula, kinds, _examples(kinds))


def compile_backward(
    formula: Function, arguments: Sequence[Any], tracked: list[int]
) -> Loop | None:
    """A function from (dy, y, *arguments) to each tracked argument's gradient."""

    def backward(dy: Any, y: Any, *values: Any) -> list[Any]:
        inputs = [track(x) if place in tracked else x for place, x in enumerate(values)]
        again = formula(*inputs)
        found = gradients(again, dy, [inputs[place] for place in tracked])
        if isinstance(y, Symbol):  # where the result is needed, it is read and not computed again
            for step in y.steps.values():
                step.operands = tuple(
                    y.value if x is again.value.value else x for x in step.operands
                )
        # One row that serves all the others, as a norm's gain does, gets the sum over them.
        axis: Any = "rows" if isinstance(y, Symbol) else 0
        return [
            dx.sum(axis=axis) if is_shared else dx
            for dx, is_shared in zip(found, shared, strict=True)
        ]

    kinds = list(map(_kind, unwrapped(arguments)))
    shared = [arguments[place].ndim == 1 and kinds[place] == "(n)" for place in tracked]
    values = _examples(kinds)
    if not isinstance(y := Context().run(formula, *values), np.ndarray) or _kind(y) != "(n)":
        return None
    return _compiled(backward, ["(n)", "(n)", *kinds], [example(*y.shape, seed=99), y, *values])


def _compiled(formula: Function, kinds: list[Kind | None], examples: list[Any]) -> Loop | None:
    def outcome(function: Function) -> list[Any]:
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in examples]
        with np.errstate(all="ignore"):
            returned = function(*copies)
        results = returned if isinstance(returned, tuple | list) else [returned]
        return [x for x in (*results, *copies) if x is not None]

    try:
        # One fused formula may call another, and in an empty context that is a plain call.
        loop = Loop(Context().run(trace, formula, kinds))
        pairs = zip(outcome(loop), Context().run(outcome, formula), strict=True)
        return loop if all(_agree(*pair) for pair in pairs) else None
    except Unsupported, TypeError, AttributeError, ValueError, StopIteration:
        return None  # if the formula itself is wrong, NumPy will say so


def _agree(ours: Any, numpys: Any) -> bool:
    size = np.abs(np.nan_to_num(numpys, posinf=0, neginf=0)).max()
    return np.shape(ours) == np.shape(numpys) and np.allclose(ours, numpys, 1e-3, 1e-5 * size, True)


def _kind(argument: Any) -> Kind | None:
    if isinstance(argument, np.ndarray) and argument.ndim:
        return "(n)" if argument.shape[-1] > 1 else "(1)"
    return None if argument is None else "()"


def _examples(kinds: list[Kind | None]) -> list[Any]:
    """Rows of two whole vectors and a tail."""
    return [
        kind and (0.3 if kind == "()" else example(3, 37 if kind == "(n)" else 1, seed=place))
        for place, kind in enumerate(kinds)
    ]
