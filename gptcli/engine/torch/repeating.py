"""Running one function again and again, without Python in between.

A small model's step is hundreds of tiny operations, and starting each takes longer than doing it.
A CUDA graph records them once, and starts them all at a stroke. Compiling also fuses neighbouring
operations, which saves memory traffic but takes a minute, so it is for long runs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
lazy from torch.fx.experimental.proxy_tensor import make_fx

from gptcli.engine.stand_in import Function
from gptcli.engine.torch.ops import recorded_constants


class Repeated:
    """Positional arguments are tensors. Keywords are constants, and each set has its recording."""

    def __init__(self, function: Function, place: Any, compiled: bool, rounded: bool) -> None:
        self._function, self._is_compiled, self._is_rounded = function, compiled, rounded
        # Only one recording runs at a time, so they can share their memory.
        self._pool = torch.cuda.graph_pool_handle() if place.type == "cuda" else None
        self._versions: dict[Any, tuple[list[Tensor], Iterator[Any]]] = {}
        self._constants: dict[Any, Tensor] = {}

    def __call__(self, *tensors: Tensor, **constants: Any) -> Any:
        key = (*(x.shape for x in tensors), *constants.values())
        if key not in self._versions:
            inputs = [torch.empty_like(x) for x in tensors]
            self._versions[key] = inputs, self._calls(partial(self._function, **constants), inputs)
        inputs, calls = self._versions[key]
        torch._foreach_copy_(inputs, tensors)
        return next(calls)

    def _calls(self, function: Function, inputs: list[Tensor]) -> Iterator[Any]:
        """The result of each call in turn. Every one does the work exactly once."""

        def run() -> Any:
            with self._recording():
                return function(*inputs)

        yield run()  # this copies the constants, and has the libraries set themselves up
        if self._is_compiled:
            with self._recording():
                traced, result = _traced(function, inputs)
            yield result
            function = torch.compile(traced, dynamic=False)
            yield run()
        while self._pool is None:
            yield run()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            result = run()
        while True:
            graph.replay()
            yield result

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """In a bfloat16 run, the optimizer's products take TF32, which has three more bits."""
        token, usual = recorded_constants.set(self._constants), torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if self._is_rounded and self._pool else usual)
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(usual)
            recorded_constants.reset(token)


def _traced(function: Function, inputs: list[Tensor]) -> tuple[Function, Any]:
    """What a call does to tensors, without the Python around it; and that call's result."""
    results = []

    def call(*tensors: Tensor) -> Any:
        results.append(function(*tensors))
        return results[0]

    return make_fx(call)(*inputs), results.pop()
