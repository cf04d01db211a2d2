"""A device of PyTorch's: arrays to it and back, gradients, and what it can hold and do."""

import shutil
import time
from collections.abc import Callable, Sequence
from copy import copy
from importlib.util import find_spec
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from gptcli.arrays import Array
from gptcli.cores import free_cores
from gptcli.engine.autograd import Op, Tracked, all_at_once
from gptcli.engine.devices import Device, Speed
from gptcli.engine.policy import Precision
from gptcli.engine.torch.ops import widened
from gptcli.engine.torch.repeating import Repeated
from gptcli.errors import GptError, note
from gptcli.limits import format_bytes

_LATENCY = {"cuda": 2.5e-6, "mps": 3e-5}  # seconds an operation; CUDA replays a recording


class TorchDevice(Device):
    library = torch

    def __init__(self, name: str) -> None:
        self.name, self.place = name, torch.device(name.removeprefix("torch-"))
        self.is_gpu, self._is_cuda = self.place.type != "cpu", self.place.type == "cuda"
        self._is_compiled = self._is_rounded = False
        found = torch.get_device_module(self.place).device_count()
        if (self.place.index or 0) >= found:
            raise GptError(
                f"There is no device {name}: PyTorch {torch.__version__} finds {found or 'none'} "
                "of that kind. Check the GPU's driver, and that this build of PyTorch is for it."
            )
        if not self.is_gpu:
            torch.set_num_threads(free_cores())
        if self._is_cuda:
            index = torch.cuda.current_device() if self.place.index is None else self.place.index
            torch.cuda.set_device(index)
            self.place = torch.device("cuda", index)

    def put(self, array: Any) -> Tensor:
        if isinstance(array, Tracked):
            leaf = self.put(array.value).requires_grad_()
            leaf.node = array.node
            return leaf
        if isinstance(array, Tensor):
            return array
        own = np.array(array, order="C")
        if own.dtype.name == "bfloat16":  # the two libraries do not know each other's
            return torch.from_numpy(own.view(np.int16)).view(torch.bfloat16).to(self.place)
        dtype = torch.float32 if own.dtype == np.float64 else None
        return torch.from_numpy(own).to(self.place, dtype)

    def fetch(self, array: Any) -> Array:
        """What depends on a tracked array comes back tracked, so a view's gradients go on."""
        if not array.requires_grad:
            return widened(array)
        leaves = _leaves(array)

        def backward(dy: Array) -> list[Array]:
            seed = self.put(dy).to(array.dtype)
            return list(map(widened, torch.autograd.grad(array, leaves, seed, retain_graph=True)))

        edges = all_at_once([leaf.node for leaf in leaves], backward)
        return cast(Array, Tracked(widened(array), edges))

    def zeros(self, shape: Sequence[int]) -> Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self.place)

    def track(self, weight: Tensor) -> Tensor:
        return weight.detach().requires_grad_()

    def value_of(self, x: Tensor) -> Tensor:
        return x.detach()

    def gradients(self, output: Tensor, seed: Tensor, sources: Sequence[Tensor]) -> Sequence[Any]:
        found: Sequence[Any] = torch.autograd.grad(output, sources, seed, allow_unused=True)
        return found

    def repeated(self, function: Op) -> Op:
        return cast(Op, Repeated(function, self.place, self._is_compiled, self._is_rounded))

    def seed(self, random: np.random.Generator) -> None:
        library = torch.get_device_module(self.place) if self.is_gpu else torch
        library.manual_seed(int(random.integers(2**62)))

    def can_compile(self) -> bool:
        """Triton writes the kernels. It needs a recent GPU, and a C compiler."""
        has_tools = find_spec("triton") and (shutil.which("gcc") or shutil.which("clang"))
        return bool(self._is_cuda and has_tools and torch.cuda.get_device_capability() >= (8, 0))

    def for_training(self, precision: Precision, *, compiled: bool) -> Device:
        device = copy(self)
        device._is_compiled, device._is_rounded = compiled, precision == "bfloat16"
        return device

    def precision(self, asked: Precision | None) -> Precision:
        if not self._is_cuda:
            return asked or "float32"
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return asked or "bfloat16"
        if asked == "bfloat16":
            note("This GPU has no bfloat16 arithmetic, so it keeps float32.")
        return "float32"

    def speed(self, precision: Precision) -> Speed | None:
        if not self.is_gpu:
            return None
        x = self.zeros((4096, 4096)).normal_().to(getattr(torch, precision))
        flops = 2 * len(x) ** 3 / self._seconds(lambda: x @ x)
        large = self.zeros((2**25,))
        bandwidth = 2 * large.nbytes / self._seconds(lambda: large.add_(1))
        return Speed(flops, bandwidth, _LATENCY[self.place.type])

    def _seconds(self, work: Callable[[], Tensor]) -> float:
        def mean_of(times: int) -> float:
            started = time.perf_counter()
            for _ in range(times):
                work()
            torch.get_device_module(self.place).synchronize()
            return (time.perf_counter() - started) / times

        return min(mean_of(1), mean_of(4), mean_of(4))

    def room(self) -> float | None:
        if self._is_cuda:
            idle = torch.cuda.memory_reserved(self.place) - torch.cuda.memory_allocated(self.place)
            return float(torch.cuda.mem_get_info(self.place)[0] + idle)
        if self.is_gpu:
            return float(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
        return None

    def require_memory(self, size: float, job: str, advice: str) -> None:
        if (room := self.room()) is None:
            super().require_memory(size, job, advice)
        elif size > room:
            raise GptError(
                f"{job} needs about {format_bytes(size)} of memory on {self.name}, "
                f"and {format_bytes(room)} is free. {advice}"
            )


def _leaves(x: Tensor) -> list[Tensor]:
    """The tracked arrays that it was made from."""
    steps = [x.grad_fn]
    seen = set(steps)
    for step in filter(None, steps):
        steps += (new := {earlier for earlier, _ in step.next_functions} - seen)
        seen |= new
    return [step.variable for step in steps if hasattr(step, "variable")] or [x]
