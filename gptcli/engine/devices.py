"""Where a model's arrays live. `Device` is the NumPy core; torch/ has the other kind."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine import autograd
from gptcli.engine.autograd import Op
from gptcli.engine.cpu.products import widened
from gptcli.engine.policy import Precision, usable_precision
from gptcli.errors import GptError, UsageError
from gptcli.limits import require_memory
lazy from gptcli.engine.torch.device import TorchDevice


@dataclass(frozen=True)
class Speed:
    flops: float  # a second, in matrix products
    bandwidth: float = float("inf")  # bytes a second, in the work between them
    latency: float = 0.0  # seconds that starting one operation takes


class Device:
    name, is_gpu = "cpu", False
    library: Any = np  # for the few functions that NumPy and PyTorch spell alike

    def put(self, array: Any) -> Any:
        """From NumPy to this device."""
        return array

    def fetch(self, array: Any) -> Array:
        """And back."""
        fetched: Array = array
        return fetched

    def zeros(self, shape: Sequence[int]) -> Any:
        return np.zeros(shape, np.float32)

    def batch_tokens(self, for_a_core: int) -> int:
        """How many tokens should go through a model together."""
        return for_a_core * (16 if self.is_gpu else 1)

    def track(self, weight: Any) -> Any:
        return autograd.track(widened(weight))

    def value_of(self, x: Any) -> Any:
        return autograd.value_of(x)

    def gradients(self, output: Any, seed: Any, sources: Sequence[Any]) -> Sequence[Any]:
        """Of sum(output · seed), for each tracked source; None if it has no effect."""
        return autograd.reached_gradients(output, seed, sources)

    def repeated(self, function: Op) -> Op:
        """For a function that will be called many times, on arrays of the same shapes.

        Its results may be overwritten by the next call.
        """
        return function

    def seed(self, random: np.random.Generator) -> None:
        """Choose the random numbers of the next repeated call."""

    def can_compile(self) -> bool:
        return False

    def for_training(self, precision: Precision, *, compiled: bool) -> Device:
        return self

    def precision(self, asked: Precision | None) -> Precision:
        return usable_precision(asked)

    def speed(self, precision: Precision) -> Speed | None:
        """Of a GPU."""
        return None

    def room(self) -> float | None:
        """The bytes that are free on a GPU."""
        return None

    def require_memory(self, size: float, job: str, advice: str) -> None:
        require_memory(size, job, advice)


CPU = Device()


def device_name(asked: str | None) -> str | None:
    name = asked or os.environ.get("GPT_DEVICE") or None
    if name and not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?|mps|torch-cpu", name):
        raise UsageError(
            f"{'--device' if asked else '$GPT_DEVICE'} must be cpu, cuda, cuda:N, mps or "
            f"torch-cpu, not {name[:40]!r}."
        )
    return name


def open_device(asked: str | None) -> Device:
    if (name := device_name(asked) or "cpu") == "cpu":
        return CPU
    if not find_spec("torch"):
        raise GptError(
            f"The device {name} needs PyTorch. Install the gpu extra: in a clone of this "
            "project, run `pip install '.[gpu]'`."
        )
    return TorchDevice(name)
