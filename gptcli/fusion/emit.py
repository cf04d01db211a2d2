"""A formula's steps as the inner loop of a ufunc, in LLVM's language.

Every value is a vector of 16 floats, which LLVM fits to the processor at hand. A row is swept
once, and once more each time that a step must wait for a sum or a maximum of the whole row.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, groupby

import numpy as np

from gptcli.fusion.trace import REDUCTIONS, Program, StandIn, Step

_FLOATS, _INTS, _FLAGS = "<16 x float>", "<16 x i32>", "<16 x i1>"
_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_NEUTRAL = {"sum": 0.0, "max": -math.inf}
_HEADER = f"""
declare {_FLOATS} @llvm.sqrt.v16f32({_FLOATS})
declare {_FLOATS} @llvm.masked.load.v16f32.p0(ptr, i32, {_FLAGS}, {_FLOATS})
declare void @llvm.masked.store.v16f32.p0({_FLOATS}, ptr, i32, {_FLAGS})
declare float @llvm.vector.reduce.fadd.v16f32(float, {_FLOATS})
declare float @llvm.vector.reduce.fmax.v16f32({_FLOATS})
define void @loop(ptr %arrays, ptr %sizes, ptr %strides, ptr %unused) nounwind {{"""


def emit(program: Program) -> str:
    """`loop` as NumPy calls it: for `sizes[0]` rows of `sizes[1]` numbers."""
    return "\n".join([_HEADER, *_Loop(program).lines, "ret void }"])


def _runs(steps: list[Step]) -> Iterator[list[Step]]:
    """The steps in runs that are either one sweep along the row, or work on single numbers."""
    for _, alike in groupby(steps, _sweeps):
        run: list[Step] = []
        for step in alike:
            if {each.result for each in run if each.operation in REDUCTIONS} & {*step.operands}:
                yield run
                run = []
            run.append(step)
        yield run


def _sweeps(step: Step) -> bool:
    return step.result.kind == "(n)" or step.operation in REDUCTIONS


def _constant(number: float) -> str:
    return f"splat (float 0x{struct.pack('>d', np.float32(number)).hex()})"


class _Loop:
    def __init__(self, program: Program) -> None:
        self.lines: list[str] = []
        self._names = count()
        arrays = [*program.inputs, *(outputs := program.outputs)]
        starts = [self._item("ptr", "%arrays", index) for index in range(len(arrays))]
        strides = [self._item("i64", "%strides", index) for index in range(len(arrays))]
        rows, self._length = self._item("i64", "%sizes", 0), self._item("i64", "%sizes", 1)
        self._whole = self._do(f"and i64 {self._length}, -16")  # the rest of a row is its tail
        left = self._do(f"trunc i64 {self._do(f'and i64 {self._length}, 15')} to i32")
        lanes = ", ".join(f"i32 {lane}" for lane in range(16))
        self._tail = self._do(f"icmp slt {_INTS} <{lanes}>, {self._spread(left, 'i32')}")
        self._totals = {
            step.result: self._do(f"alloca {_FLOATS}")
            for step in program.steps
            if step.operation in REDUCTIONS
        }

        with self._counting("0", rows, 1) as row:
            places = [
                self._do(f"getelementptr i8, ptr {start}, i64 {offset}")
                for start, stride in zip(starts, strides, strict=True)
                for offset in [self._do(f"mul i64 {row}, {stride}")]
            ]
            self._sources = dict(zip(program.inputs, places, strict=False))
            self._targets = dict(zip(outputs, places[len(program.inputs) :], strict=True))
            self._numbers = {  # values that are the same all along the row
                x: self._spread(self._do(f"load float, ptr {self._sources[x]}"))
                for x in program.inputs
                if x.kind != "(n)"
            }
            for run in _runs(program.steps):
                if _sweeps(run[0]):
                    self._sweep(run)
                    continue
                for step in run:
                    self._numbers[step.result] = self._apply(step, self._numbers)
            for x in filter(self._numbers.__contains__, outputs):
                number = self._do(f"extractelement {_FLOATS} {self._numbers[x]}, i32 0")
                self.lines.append(f"store float {number}, ptr {self._targets[x]}")

    def _sweep(self, steps: list[Step]) -> None:
        reductions = [step for step in steps if step.operation in REDUCTIONS]
        for step in reductions:
            self._store(_constant(_NEUTRAL[step.operation]), self._totals[step.result])
        with self._counting("0", self._whole, 16) as index:
            self._sixteen(steps, index, None)
        with self._counting(self._whole, self._length, 16) as index:
            self._sixteen(steps, index, self._tail)
        self._sources |= self._written(steps)
        for step in reductions:
            lanes = f"{_FLOATS} {self._load(self._totals[step.result])}"
            self._numbers[step.result] = self._spread(
                self._do(f"call reassoc float @llvm.vector.reduce.fadd.v16f32(float -0.0, {lanes})")
                if step.operation == "sum"
                else self._do(f"call nnan float @llvm.vector.reduce.fmax.v16f32({lanes})")
            )

    def _sixteen(self, steps: list[Step], index: str, mask: str | None) -> None:
        """The steps on the numbers from `index` on; with a mask, on fewer than sixteen."""

        def place(row: str) -> str:
            return self._do(f"getelementptr float, ptr {row}, i64 {index}")

        values = dict(self._numbers)
        for step in steps:
            for x in step.operands:
                if isinstance(x, StandIn) and x not in values:
                    assert x in self._sources, "a row used after a sum must be passed in or out"
                    values[x] = self._load(place(self._sources[x]), mask)
            if step.operation not in REDUCTIONS:
                values[step.result] = self._apply(step, values)
                continue
            (part,), total = self._operands(step, values), self._totals[step.result]
            if mask:
                part = self._select(mask, part, _constant(_NEUTRAL[step.operation]))
            combine = "add" if step.operation == "sum" else "maximum"
            self._store(self._compute(combine, self._load(total), part), total)
        for x, row in self._written(steps).items():
            self._store(values[x], place(row), mask)

    def _written(self, steps: list[Step]) -> dict[StandIn, str]:
        rows = [step.result for step in steps if step.result.kind == "(n)"]
        return {x: self._targets[x] for x in rows if x in self._targets}

    def _apply(self, step: Step, values: dict[StandIn, str]) -> str:
        return self._compute(step.operation, *self._operands(step, values))

    def _operands(self, step: Step, values: dict[StandIn, str]) -> list[str]:
        return [values[x] if isinstance(x, StandIn) else _constant(x) for x in step.operands]

    def _compute(self, operation: str, x: str = "", y: str = "") -> str:
        match operation:
            case "maximum":
                return self._select(self._less(x, y), y, x)
            case "greater":
                return self._select(self._less(y, x), _constant(1), _constant(0))
            case "sqrt":
                return self._do(f"call {_FLOATS} @llvm.sqrt.v16f32({_FLOATS} {x})")
            case "exp":
                return self._exp(x)
            case "length":
                return self._spread(self._do(f"sitofp i64 {self._length} to float"))
        return self._do(f"{_ARITHMETIC[operation]} contract {_FLOATS} {x}, {y}")

    def _exp(self, x: str) -> str:
        """2ⁿ · exp(x − n · ln 2), with the whole n that leaves so little that a series will do."""

        def times_plus(a: str, b: str, c: str) -> str:
            return self._compute("add", self._compute("multiply", a, b), c)

        # At 1.5 · 2²³ floats are 1 apart, so the sum is rounded, and its last bits are n + 127.
        shift = _constant(1.5 * 2**23 + 127)
        shifted = times_plus(x, _constant(1 / math.log(2)), shift)
        n, rest = self._compute("subtract", shifted, shift), x
        for part in (355 / 512, math.log(2) - 355 / 512):  # the first times n is exact
            rest = times_plus(n, _constant(-part), rest)
        series = _constant(1 / math.factorial(7))
        for power in reversed(range(7)):
            series = times_plus(series, rest, _constant(1 / math.factorial(power)))
        bits = self._do(f"bitcast {_FLOATS} {shifted} to {_INTS}")
        bits = self._do(f"shl {_INTS} {bits}, splat (i32 23)")
        y = self._compute("multiply", series, self._do(f"bitcast {_INTS} {bits} to {_FLOATS}"))
        y = self._select(self._less(x, _constant(-87)), _constant(0), y)
        return self._select(self._less(_constant(88), x), _constant(math.inf), y)

    @contextmanager
    def _counting(self, start: str, stop: str, by: int) -> Iterator[str]:
        """for index in range(start, stop, by)"""
        at = f"for{next(self._names)}"
        self.lines.append(f"""br label %{at}.enter
            {at}.enter: br label %{at}.test
            {at}.test: %{at} = phi i64 [{start}, %{at}.enter], [%{at}.next, %{at}.step]
            %{at}.more = icmp slt i64 %{at}, {stop}
            br i1 %{at}.more, label %{at}.body, label %{at}.done
            {at}.body:""")
        yield f"%{at}"
        self.lines.append(f"""br label %{at}.step
            {at}.step: %{at}.next = add i64 %{at}, {by}
            br label %{at}.test
            {at}.done:""")

    def _do(self, instruction: str) -> str:
        self.lines.append(f"{(name := f'%v{next(self._names)}')} = {instruction}")
        return name

    def _item(self, kind: str, array: str, index: int) -> str:
        place = self._do(f"getelementptr {kind}, ptr {array}, i64 {index}")
        return self._do(f"load {kind}, ptr {place}")

    def _load(self, place: str, mask: str | None = None) -> str:
        return self._do(
            f"call {_FLOATS} @llvm.masked.load.v16f32.p0"
            f"(ptr {place}, i32 4, {_FLAGS} {mask}, {_FLOATS} {_constant(1)})"
            if mask
            else f"load {_FLOATS}, ptr {place}, align 4"
        )

    def _store(self, value: str, place: str, mask: str | None = None) -> None:
        what = f"{_FLOATS} {value}, ptr {place}"
        self.lines.append(
            f"call void @llvm.masked.store.v16f32.p0({what}, i32 4, {_FLAGS} {mask})"
            if mask
            else f"store {what}, align 4"
        )

    def _spread(self, number: str, kind: str = "float") -> str:
        vector = f"<16 x {kind}>"
        first = self._do(f"insertelement {vector} poison, {kind} {number}, i32 0")
        return self._do(f"shufflevector {vector} {first}, {vector} poison, {_INTS} zeroinitializer")

    def _less(self, x: str, y: str) -> str:
        return self._do(f"fcmp olt {_FLOATS} {x}, {y}")

    def _select(self, flags: str, yes: str, no: str) -> str:
        return self._do(f"select {_FLAGS} {flags}, {_FLOATS} {yes}, {_FLOATS} {no}")
