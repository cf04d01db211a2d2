"""A formula's steps as the inner loop of a ufunc, in LLVM's language.

Every value is a vector of 16 floats, which LLVM fits to the processor at hand. A row is swept
once, and once more each time that a step must wait for a sum or a maximum of the whole row.
What a later sweep needs again waits in a scratch row.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np

from gptcli.engine.cpu.fusion.trace import COMPARISONS, REDUCTIONS, Program, Step

_FLOATS, _INTS, _FLAGS = "<16 x float>", "<16 x i32>", "<16 x i1>"
_ARITHMETIC = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "total": "fadd",
}
_NEUTRAL = {"sum": 0.0, "max": -math.inf}
_HEADER = f"""
declare {_FLOATS} @llvm.sqrt.v16f32({_FLOATS})
declare {_FLOATS} @llvm.masked.load.v16f32.p0(ptr, i32, {_FLAGS}, {_FLOATS})
declare void @llvm.masked.store.v16f32.p0({_FLOATS}, ptr, i32, {_FLAGS})
declare float @llvm.vector.reduce.fadd.v16f32(float, {_FLOATS})
declare float @llvm.vector.reduce.fmax.v16f32({_FLOATS})
define void @loop(ptr %arrays, ptr %sizes, ptr %strides, ptr %unused) nounwind {{"""


class Sweeps:
    """Which steps each sweep along the row takes. Outputs are written by the last one."""

    def __init__(self, program: Program) -> None:
        self.steps, self.outputs = program.steps, program.outputs
        self.inputs = [x for x in program.arguments if x and x in (*self.steps, *program.changed)]
        self.ready: dict[Step, int] = {}  # how many sweeps must be over before it can be known
        for step in self.steps:
            after = max((self.ready[x] for x in step.operands), default=0)
            self.ready[step] = after + (step.operation in REDUCTIONS)
        self.count = max(self.ready.values()) + 1
        # A step on rows is taken as late as it can be, so that little has to wait.
        uses: dict[Step, set[int]] = {step: set() for step in self.steps}
        self.sweep: dict[Step, int] = {}
        for step in reversed(self.steps):
            uses[step] |= {self.count - 1} if step in self.outputs else set()
            if step.operation in REDUCTIONS:
                self.sweep[step] = self.ready[step] - 1
            elif step.kind == "(n)" and step.operation != "input":
                self.sweep[step] = min(uses[step])
            for operand in step.operands:
                uses[operand].add(self.sweep.get(step, 0))
        # A total over all the rows gathers in a scratch row too, which is then a result.
        self.totals = [x for x in self.outputs if x.operation == "total"]
        self.outputs = [x for x in self.outputs if x not in self.totals]
        self.scratch = self.totals + [x for x in self.sweep if x.kind == "(n)" and len(uses[x]) > 1]


def emit(sweeps: Sweeps) -> str:
    """`loop` as NumPy calls it: for `sizes[0]` rows of `sizes[1]` numbers.

    Its arrays are the inputs, the scratch rows, and the outputs.
    """
    return "\n".join([_HEADER, *_Loop(sweeps).lines, "ret void }"])


def _constant(number: float) -> str:
    return f"splat (float 0x{struct.pack('>d', np.float32(number)).hex()})"


class _Loop:
    def __init__(self, sweeps: Sweeps) -> None:
        self.lines: list[str] = []
        self._names, self._sweeps = count(), sweeps
        arrays = [*sweeps.inputs, *sweeps.scratch, *sweeps.outputs]
        starts = [self._item("ptr", "%arrays", index) for index in range(len(arrays))]
        strides = [self._item("i64", "%strides", index) for index in range(len(arrays))]
        rows, self._length = self._item("i64", "%sizes", 0), self._item("i64", "%sizes", 1)
        self._whole = self._do(f"and i64 {self._length}, -16")  # the rest of a row is its tail
        left = self._do(f"trunc i64 {self._do(f'and i64 {self._length}, 15')} to i32")
        lanes = ", ".join(f"i32 {lane}" for lane in range(16))
        self._tail = self._do(f"icmp slt {_INTS} <{lanes}>, {self._spread(left, 'i32')}")
        reductions = [step for step in sweeps.steps if step.operation in REDUCTIONS]
        self._totals = {step: self._do(f"alloca {_FLOATS}") for step in reductions}

        with self._counting("0", rows, 1) as row:
            places = [
                self._do(f"getelementptr i8, ptr {start}, i64 {offset}")
                for start, stride in zip(starts, strides, strict=True)
                for offset in [self._do(f"mul i64 {row}, {stride}")]
            ]
            stored = len(arrays) - len(sweeps.outputs)
            self._rows = dict(zip(arrays[:stored], places, strict=False))
            self._targets = list(zip(sweeps.outputs, places[stored:], strict=True))
            self._numbers: dict[Step, str] = {}  # values that are the same all along the row
            for number in range(sweeps.count):
                for step in sweeps.steps:
                    is_single = step.kind != "(n)" and step not in sweeps.sweep
                    if is_single and sweeps.ready[step] == number:
                        self._numbers[step] = self._single(step)
                self._sweep(number)
            for step, place in self._targets:
                if step.kind != "(n)":
                    single = self._do(f"extractelement {_FLOATS} {self._numbers[step]}, i32 0")
                    self.lines.append(f"store float {single}, ptr {place}")

    def _single(self, step: Step) -> str:
        match step.operation:
            case "input":
                return self._spread(self._do(f"load float, ptr {self._rows[step]}"))
            case "constant":
                return _constant(step.number)
            case "width":
                return self._spread(self._do(f"sitofp i64 {self._length} to float"))
        return self._compute(step.operation, *(self._numbers[x] for x in step.operands))

    def _sweep(self, number: int) -> None:
        steps = [x for x in self._sweeps.steps if self._sweeps.sweep.get(x) == number]
        is_last = number == self._sweeps.count - 1
        targets = [(step, row) for step, row in self._targets if is_last and step.kind == "(n)"]
        reductions = [step for step in steps if step.operation in REDUCTIONS]
        for step in reductions:
            self._store(_constant(_NEUTRAL[step.operation]), self._totals[step])
        with self._counting("0", self._whole, 16) as index:
            self._sixteen(steps, targets, index, None)
        with self._counting(self._whole, self._length, 16) as index:
            self._sixteen(steps, targets, index, self._tail)
        for step in reductions:
            lanes = f"{_FLOATS} {self._load(self._totals[step])}"
            self._numbers[step] = self._spread(
                self._do(f"call reassoc float @llvm.vector.reduce.fadd.v16f32(float -0.0, {lanes})")
                if step.operation == "sum"
                else self._do(f"call nnan float @llvm.vector.reduce.fmax.v16f32({lanes})")
            )

    def _sixteen(
        self, steps: list[Step], targets: list[tuple[Step, str]], index: str, mask: str | None
    ) -> None:
        """The steps on the numbers from `index` on; with a mask, on fewer than sixteen."""
        values = dict(self._numbers)

        def place(row: str) -> str:
            return self._do(f"getelementptr float, ptr {row}, i64 {index}")

        def value(step: Step) -> str:
            if step not in values:
                values[step] = self._load(place(self._rows[step]), mask)
            return values[step]

        for step in steps:
            operands = list(map(value, step.operands))
            if step.operation == "total":
                operands.append(value(step))
            if step.operation not in REDUCTIONS:
                values[step] = self._compute(step.operation, *operands)
                if step in self._rows:
                    self._store(values[step], place(self._rows[step]), mask)
                continue
            (part,), total = operands, self._totals[step]
            if mask:
                part = self._select(mask, part, _constant(_NEUTRAL[step.operation]))
            combine = "add" if step.operation == "sum" else "maximum"
            self._store(self._compute(combine, self._load(total), part), total)
        for written, row in [(value(step), row) for step, row in targets]:  # all reads come first
            self._store(written, place(row), mask)

    def _compute(self, operation: str, x: str, y: str = "", z: str = "") -> str:
        if operation in COMPARISONS:
            flags = self._do(f"fcmp {COMPARISONS[operation]} {_FLOATS} {x}, {y}")
            return self._select(flags, _constant(1), _constant(0))
        match operation:
            case "spread":
                return x
            case "negative":
                return self._do(f"fneg {_FLOATS} {x}")
            case "maximum":
                return self._select(self._less(x, y), y, x)
            case "minimum":
                return self._select(self._less(y, x), y, x)
            case "where":
                return self._select(self._do(f"fcmp une {_FLOATS} {x}, {_constant(0)}"), y, z)
            case "sqrt":
                return self._do(f"call {_FLOATS} @llvm.sqrt.v16f32({_FLOATS} {x})")
            case "exp":
                return self._exp(x)
            case "tanh":
                return self._tanh(x)
        return self._do(f"{_ARITHMETIC[operation]} contract {_FLOATS} {x}, {y}")

    def _times_plus(self, a: str, b: str, c: str) -> str:
        return self._compute("add", self._compute("multiply", a, b), c)

    def _tanh(self, x: str) -> str:
        """(e - 1) / (e + 1), where e = exp(2x). The series gives e - 1 exactly, even near 0."""
        bounded = self._compute(
            "maximum", self._compute("minimum", x, _constant(10)), _constant(-10)
        )
        power, rest = self._exp_parts(self._compute("add", bounded, bounded))
        less_one = self._times_plus(power, rest, self._compute("subtract", power, _constant(1)))
        return self._compute("divide", less_one, self._compute("add", less_one, _constant(2)))

    def _exp(self, x: str) -> str:
        power, rest = self._exp_parts(x)
        y = self._times_plus(power, rest, power)
        y = self._select(self._less(x, _constant(-87)), _constant(0), y)
        return self._select(self._less(_constant(88), x), _constant(math.inf), y)

    def _exp_parts(self, x: str) -> tuple[str, str]:
        """2ⁿ, and exp(x − n · ln 2) − 1, for the whole n that leaves the least to a series."""
        # At 1.5 · 2²³ floats are 1 apart, so the sum is rounded, and its last bits are n + 127.
        shift = _constant(1.5 * 2**23 + 127)
        shifted = self._times_plus(x, _constant(1 / math.log(2)), shift)
        n, rest = self._compute("subtract", shifted, shift), x
        for part in (355 / 512, math.log(2) - 355 / 512):  # the first times n is exact
            rest = self._times_plus(n, _constant(-part), rest)
        series = _constant(1 / math.factorial(7))
        for power in reversed(range(1, 7)):
            series = self._times_plus(series, rest, _constant(1 / math.factorial(power)))
        bits = self._do(f"bitcast {_FLOATS} {shifted} to {_INTS}")
        bits = self._do(f"shl {_INTS} {bits}, splat (i32 23)")
        return self._do(f"bitcast {_INTS} {bits} to {_FLOATS}"), self._compute(
            "multiply", series, rest
        )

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
