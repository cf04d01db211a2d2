"""Backpropagation. A tracked value remembers how it was made, and the chain rule walks that back.

Only what depends on a value given to `track` is tracked, so all else costs nothing. A call whose
derivative is not in derivatives.py is refused: a gradient is right, or it is an error.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from heapq import heappop, heappush
from itertools import count
from operator import methodcaller
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.derivatives import DERIVATIVES, FLAT, Derivative, same, sum_to
from gptcli.engine.stand_in import Function, StandIn, Unsupported, name_of, unwrapped

Op = TypeVar("Op", bound=Function)
Edge = tuple["Node", Function]
_clock = count(0, -1)


class Node:
    """How a value was made: for each parent, a rule from the value's gradient to that parent's."""

    __slots__ = ("age", "edges", "shape")

    def __init__(self, shape: Any, edges: Sequence[Edge]) -> None:
        self.shape, self.age = shape, next(_clock)
        self.edges: Sequence[Edge] | None = edges


class Tracked(StandIn):
    __slots__ = ("node",)

    def __init__(self, value: Any, edges: Sequence[Edge] = ()) -> None:
        self.value, self.node = value, Node(value.shape, edges)

    # These three are most of a pass's calls, so they skip the table of derivatives.

    def __add__(self, other: Any) -> Tracked:
        if type(other) is Tracked:
            return Tracked(self.value + other.value, [(self.node, same), (other.node, same)])
        return Tracked(self.value + other, [(self.node, same)])

    def reshape(self, *shape: Any) -> Tracked:
        return Tracked(
            self.value.reshape(*shape), [(self.node, methodcaller("reshape", self.value.shape))]
        )

    def swapaxes(self, a: int, b: int) -> Tracked:
        return Tracked(self.value.swapaxes(a, b), [(self.node, methodcaller("swapaxes", a, b))])

    def apply(self, function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if "out" in options or (name := name_of(function)) == "setitem":
            self.refuse("a change in place, such as x += 1 or x[0] = 0")
        if name in FLAT:
            return function(*unwrapped(arguments), **options)
        if name not in DERIVATIVES or Tracked in map(type, options.values()):
            self.refuse(name)
        y = _traced(function, DERIVATIVES[name], arguments, options)
        if isinstance(y.value, np.ndarray) and y.value.dtype.kind == "c":
            self.refuse(f"{name} of complex numbers")
        return y

    def refuse(self, what: str) -> NoReturn:
        _refuse(what)


def track(value: Any) -> Any:
    """An array whose gradient can be asked for. It is used as the array would be."""
    return Tracked(value.value, [(value.node, same)]) if type(value) is Tracked else Tracked(value)


def value_of(x: Any) -> Any:
    """The numbers alone. No gradient flows through what is done with them."""
    return x.value if type(x) is Tracked else x


def gradients(output: Any, seed: Any, sources: Sequence[Any]) -> list[Array]:
    """The gradient of sum(output · seed) with respect to each source. It can be asked for once."""
    # Nothing escapes tracking unseen, so a source that was not reached has no effect.
    found = zip(reached_gradients(output, seed, sources), sources, strict=True)
    return [np.zeros_like(x.value) if dx is None else dx for dx, x in found]


def reached_gradients(output: Any, seed: Any, sources: Sequence[Any]) -> list[Array | None]:
    """The same, with None for a source that the output does not depend on."""
    if set(map(type, sources)) - {Tracked}:
        raise Unsupported("A gradient is known only for a value that was given to `track`.")
    wanted = {source.node for source in sources}
    known: dict[Node, Any] = {output.node: seed} if type(output) is Tracked else {}
    waiting = [(node.age, node) for node in known]
    while waiting:  # youngest first, so that every use of a value is counted before it is
        _, node = heappop(waiting)
        dy = known[node] if node in wanted else known.pop(node)
        if (edges := node.edges) is None:
            raise Unsupported("This result's gradients have been taken already.")
        node.edges = None if edges else ()  # frees what the rules kept
        for parent, rule in edges:
            if (dx := rule(dy)).shape != parent.shape:
                dx = sum_to(dx, parent.shape)  # it was broadcast
            if parent in known:
                dx = known[parent] + dx
            elif parent.edges != ():
                heappush(waiting, (parent.age, parent))
            known[parent] = dx
    return [known.get(source.node) for source in sources]


def all_at_once(parents: Sequence[Node], backward: Function) -> list[Edge]:
    """Edges for a function that gives every parent's gradient in one call."""
    found: list[Array] = []

    def rule(dy: Array) -> Array:
        if not found:
            found.extend(backward(dy))
        return found.pop(0)

    return [(parent, rule) for parent in parents]


def differentiable(derivative: Derivative) -> Callable[[Op], Op]:
    """Give a function a derivative of its own, in place of those of the calls inside it."""

    def decorate(function: Op) -> Op:
        @wraps(function)
        def run(*arguments: Any, **options: Any) -> Any:
            if Tracked in map(type, arguments):
                return _traced(function, derivative, arguments, options)
            return function(*arguments, **options)

        return cast(Op, run)

    return decorate


def _traced(
    function: Function, derivative: Derivative, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    inputs = arguments[0] if type(arguments[0]) in (list, tuple) else arguments  # concatenate
    values = [x.value if type(x) is Tracked else x for x in arguments]
    if inputs is not arguments:
        values[0] = unwrapped(inputs)
    y = function(*values, **options)
    try:
        rules = derivative(y, *values, **options)
        edges = [(x.node, rules[n]) for n, x in enumerate(inputs) if type(x) is Tracked]
    except TypeError, IndexError:  # an option or an argument that it does not know
        _refuse(f"{name_of(function)}, called in this way")
    return _parts(y, edges) if type(y) is list else Tracked(y, edges)


def _refuse(what: str) -> NoReturn:
    raise Unsupported(
        f"No gradient is known for `{what}`. Write it with other operations, or add its "
        "derivative to gptcli/engine/derivatives.py."
    )


class _ByPart(dict[int, Array]):
    shape = None

    def __add__(self, other: _ByPart) -> _ByPart:
        self.update(other)
        return self


def _parts(parts: list[Array], edges: list[Edge]) -> list[Tracked]:
    """Several results of one call. Its rule gets a list, once all their gradients are in."""
    ((parent, rule),) = edges

    def joined(found: _ByPart) -> Any:
        return rule([found[n] if n in found else np.zeros_like(x) for n, x in enumerate(parts)])

    whole = Node(None, [(parent, joined)])
    return [Tracked(x, [(whole, lambda dy, n=n: _ByPart({n: dy}))]) for n, x in enumerate(parts)]
