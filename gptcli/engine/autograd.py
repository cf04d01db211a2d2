"""Backpropagation. A tracked value remembers how it was made, and the chain rule walks that back.

Only what depends on a value given to `track` is tracked, so all else costs nothing. A call whose
derivative is not in derivatives.py is refused: a gradient is right, or it is an error.
"""

import heapq
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import count
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.derivatives import DERIVATIVES, FLAT, Derivative, sum_to
from gptcli.engine.stand_in import Function, StandIn, Unsupported, name_of, unwrapped

Op = TypeVar("Op", bound=Function)
_clock = count()


class Node:
    """`backward` turns the gradient of a value into those of the values that it was made from."""

    __slots__ = ("age", "backward", "parents", "shape")

    def __init__(self, shape: Any, parents: Sequence["Node"], backward: Function | None) -> None:
        self.shape, self.parents, self.backward, self.age = shape, parents, backward, -next(_clock)


class Tracked(StandIn):
    __slots__ = ("node",)

    def __init__(
        self, value: Any, parents: Sequence[Node] = (), backward: Function | None = None
    ) -> None:
        self.value, self.node = value, Node(value.shape, parents, backward)

    def apply(self, function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if "out" in options or (name := name_of(function)) == "setitem":
            self.refuse("a change in place, such as x += 1 or x[0] = 0")
        if name in FLAT:
            return function(*unwrapped(arguments), **options)
        if name not in DERIVATIVES or Tracked in map(type, options.values()):
            self.refuse(name)
        return _traced(function, DERIVATIVES[name], arguments, options)

    def refuse(self, what: str) -> NoReturn:
        raise Unsupported(
            f"No gradient is known for `{what}`. Write it with other operations, or add its "
            "derivative to gptcli/engine/derivatives.py."
        )


def track(value: Array) -> Array:
    """A value whose gradient can be asked for. It is used as the array would be."""
    if isinstance(value, Tracked):
        return cast(Array, Tracked(value.value, [value.node], lambda dy: [dy]))
    return cast(Array, Tracked(value))


def value_of(x: Array) -> Array:
    """The numbers alone. No gradient flows through what is done with them."""
    return cast(Array, x.value) if isinstance(x, Tracked) else x


def gradients(output: Array, seed: Any, sources: Sequence[Array]) -> list[Array]:
    """The gradient of sum(output · seed) with respect to each source. It can be asked for once."""
    if not all(isinstance(source, Tracked) for source in sources):
        raise Unsupported("A gradient is known only for a value that was given to `track`.")
    wanted = dict.fromkeys(cast(Tracked, source).node for source in sources)
    known: dict[Node, Any] = {}
    waiting: list[tuple[int, Node]] = []
    if isinstance(output, Tracked):
        known, waiting = {output.node: seed}, [(output.node.age, output.node)]
    while waiting:  # youngest first, so that every use of a value is counted before it is
        _, node = heapq.heappop(waiting)
        dy = known[node] if node in wanted else known.pop(node)
        if not node.parents:
            continue
        if (backward := node.backward) is None:
            raise Unsupported("This result's gradients have been taken already.")
        node.backward = None  # frees what it kept
        for parent, dx in zip(node.parents, backward(dy), strict=True):
            if parent.shape is not None and dx.shape != parent.shape:
                dx = sum_to(dx, parent.shape)  # it was broadcast
            if parent in known:
                known[parent] = known[parent] + dx
            else:
                known[parent] = dx
                heapq.heappush(waiting, (parent.age, parent))
    # Nothing escapes tracking unseen, so a source that was not reached has no effect.
    nodes = (cast(Tracked, source).node for source in sources)
    return [
        known[n] if n in known else np.zeros_like(s) for n, s in zip(nodes, sources, strict=True)
    ]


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
    is_list = type(arguments[0]) in (list, tuple)  # as for concatenate
    values = unwrapped(arguments) if is_list else list(map(value_of, arguments))
    y = function(*values, **options)
    try:
        rules = derivative(y, *values, **options)
    except TypeError:  # an option that it does not know
        rules = ()
    parents, kept = [], []
    for place, x in enumerate(arguments[0] if is_list else arguments):
        if type(x) is Tracked:
            if place >= len(rules) or not (rule := rules[place]):
                x.refuse(
                    f"{name_of(function)}(...), for its argument {place + 1} with these options"
                )
            parents.append(x.node)
            kept.append(rule)
    if type(y) is list:
        return _parts(y, parents, kept[0])
    return Tracked(y, parents, lambda dy: [rule(dy) for rule in kept])


class _ByPart(dict[int, Array]):
    def __add__(self, other: "_ByPart") -> "_ByPart":
        return _ByPart(self | other)


def _parts(parts: list[Array], parents: list[Node], rule: Function) -> list[Tracked]:
    """Several results of one call. Its derivative gets a list, once all their gradients are in."""

    def backward(found: _ByPart) -> list[Array]:
        return [rule([found[n] if n in found else np.zeros_like(x) for n, x in enumerate(parts)])]

    whole = Node(None, parents, backward)
    return [Tracked(x, [whole], lambda dy, n=n: [_ByPart({n: dy})]) for n, x in enumerate(parts)]
