"""Listing the steps of a formula, by calling it on symbols in the place of its arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from gptcli.engine.stand_in import Function, StandIn, name_of

# As in a ufunc's signature: a row of n numbers, one number for each row, or a plain number.
Kind = Literal["(n)", "(1)", "()"]
REDUCTIONS = ("sum", "max")
COMPARISONS = {
    "greater": "ogt",
    "greater_equal": "oge",
    "less": "olt",
    "less_equal": "ole",
    "equal": "oeq",
}
_ELEMENT_WISE = {"add", "subtract", "multiply", "divide", "negative", "maximum", "minimum"}
_ELEMENT_WISE |= {"sqrt", "exp", "tanh", "where", *COMPARISONS}
_WIDTH = object()  # a row's length, which is not known until the loop runs


@dataclass(eq=False)
class Step:
    operation: str  # a ufunc's name, a reduction, "input", "constant", "width", "spread" or "total"
    kind: Kind
    operands: tuple[Step, ...] = ()
    number: float = 0.0  # a constant's


class Symbol(StandIn):
    """Its value is the step that made it. A change in place gives it another."""

    __slots__ = ("steps",)

    def __init__(self, step: Step, steps: dict[Any, Step]) -> None:
        self.value, self.steps = step, steps

    @property
    def shape(self) -> tuple[object]:
        return (_WIDTH if self.value.kind == "(n)" else 1,)

    @property
    def ndim(self) -> int:
        return 1

    def apply(self, function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if any(isinstance(x, StandIn) and not isinstance(x, Symbol) for x in arguments):
            return NotImplemented  # a tracked symbol must see the call first
        (result,) = options.pop("out", [None])
        step = self._step_for(name_of(function), arguments, options)
        if result is None:
            return Symbol(step, self.steps)
        if not isinstance(result, Symbol) or result.value.kind != step.kind:
            self.refuse("out=")
        result.value = step
        return result

    def _step_for(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Step:
        x, *others = arguments
        if name == "sum" and options == {"axis": "rows"} and x.value.kind == "(n)":
            return self._step("total", x)
        if name in (*REDUCTIONS, "mean"):
            options |= dict(zip(["axis"], others, strict=len(others) > 0))
            if options not in ({"axis": axis, "keepdims": True} for axis in (-1, (-1,))):
                self.refuse(f"{name} over anything but the last axis")
            if x.value.kind != "(n)":
                return self._step("add", x, 0)
            total = self._step("max" if name == "max" else "sum", x, kind="(1)")
            return self._step("divide", total, _WIDTH) if name == "mean" else total
        if name == "broadcast_to" and not options and others[0] in ((_WIDTH,), (1,)):
            return self._step("spread", x, kind="(n)" if others[0] == (_WIDTH,) else x.value.kind)
        if name == "square" or (name == "power" and isinstance(others[0], int | float)):
            if (power := others[0] if others else 2) not in (1, 2, 3, 4):
                self.refuse(f"power {power}")
            product: Step = x.value
            for _ in range(int(power) - 1):
                product = self._step("multiply", product, x)
            return product
        if name not in _ELEMENT_WISE or options:
            self.refuse(name)
        operands = [self._operand(each) for each in arguments]
        if name == "add" and all(each.operation in COMPARISONS for each in operands):
            self.refuse("+ between comparisons, which NumPy takes for `or`")
        if name == "divide" and operands[0].kind == "(n)" != operands[1].kind:
            return self._step("multiply", x, self._step("divide", 1, others[0]))  # far quicker
        if name in ("maximum", "minimum") and operands[0].operation == "constant":
            operands.reverse()  # only the first one's NaN is kept
        return self._step(name, *operands)

    def _step(self, operation: str, *given: Any, kind: Kind | None = None) -> Step:
        """A step that was taken before is not taken again."""
        operands = tuple(map(self._operand, given))
        kind = kind or ("(n)" if any(each.kind == "(n)" for each in operands) else "(1)")
        return self.steps.setdefault((operation, kind, *operands), Step(operation, kind, operands))

    def _operand(self, x: Any) -> Step:
        if isinstance(x, Symbol | Step):
            return x if isinstance(x, Step) else x.value
        if x is _WIDTH:
            return self.steps.setdefault(x, Step("width", "()"))
        if not isinstance(x, Real):
            self.refuse("an array that is not one of the formula's arguments")
        return self.steps.setdefault(float(x), Step("constant", "()", number=float(x)))


@dataclass(frozen=True)
class Program:
    arguments: list[Step | None]
    changed: dict[Step, Step]  # an argument that is changed in place → what it ends as
    results: tuple[Step | None, ...]
    returns_tuple: bool

    @property
    def outputs(self) -> list[Step]:
        """All that the loop writes: changed arguments first, then results that are new."""
        new = (x for x in self.results if x and x.operation != "input")
        return [
            *self.changed.values(),
            *dict.fromkeys(x for x in new if x not in self.changed.values()),
        ]

    @property
    def steps(self) -> list[Step]:
        """Those that an output needs, each after its operands."""
        ordered: dict[Step, None] = {}

        def visit(step: Step) -> None:
            if step not in ordered:
                for operand in step.operands:
                    visit(operand)
                ordered[step] = None

        for output in self.outputs:
            visit(output)
        return list(ordered)


def trace(formula: Function, kinds: Sequence[Kind | None]) -> Program:
    steps: dict[Any, Step] = {}
    arguments = [kind and Step("input", kind) for kind in kinds]
    symbols = [Symbol(step, steps) if step else None for step in arguments]
    returned = formula(*symbols)
    pairs = zip(arguments, symbols, strict=True)
    changed = {step: x.value for step, x in pairs if step and x is not None and x.value is not step}
    is_tuple = isinstance(returned, tuple | list)
    results = tuple(None if x is None else x.value for x in (returned if is_tuple else [returned]))
    return Program(arguments, changed, results, is_tuple)
