"""How much work the hardware does in a given time, in the unit of sizing.py."""

import math
import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gptcli.cores import free_cores
from gptcli.engine.cpu.threads import team
from gptcli.engine.devices import Device, Speed
from gptcli.engine.policy import Precision
from gptcli.training.sizing import MOST_WORKERS, REFERENCE_FLOPS
lazy from gptcli.training.plan import Plan

_BFLOAT16_GAIN = 1.3  # on a processor, over a whole step
# On a GPU. Beside each matrix product's arithmetic, this many bytes over the width are moved.
_TRAFFIC, _COMPILED_TRAFFIC = 5.0, 2.0
_OPERATIONS = 200  # in one layer of a step
_UNRECORDED = 1.5e-5  # seconds that Python takes to start one of them
_USUAL_WIDTH = 512


@dataclass(frozen=True)
class Hardware:
    device: Device
    precision: Precision
    ranks: int

    @property
    def gpus(self) -> int:
        return self.ranks * self.device.is_gpu

    @cached_property
    def _speed(self) -> Speed:
        return self.device.speed(self.precision) or _processor_speed(self.precision)

    def work_in(self, seconds: float, plan: Plan | None = None) -> float:
        """A GPU does more in a second with a wide model and a large batch, so a plan refines it."""
        speed, width = self._speed, plan.config.width if plan else _USUAL_WIDTH
        traffic = (_COMPILED_TRAFFIC if plan and plan.is_compiled else _TRAFFIC) / width
        a_unit = REFERENCE_FLOPS * (1 / speed.flops + traffic / speed.bandwidth) / self.ranks
        if plan and speed.latency:
            latency = speed.latency if plan.is_regular else max(speed.latency, _UNRECORDED)
            a_unit += plan.config.layers * _OPERATIONS * latency * plan.steps / plan.work
        return seconds / a_unit

    def seconds_for(self, plan: Plan) -> float:
        return plan.work / self.work_in(1, plan)


def _processor_speed(precision: Precision) -> Speed:
    """From a few milliseconds of multiplying."""
    x, weight = np.ones((512, 128), np.float32), np.ones((128, 256), np.float32)

    def speed(_: int) -> float:
        started = time.perf_counter()
        x @ weight
        return 2 * x.size * weight.shape[1] / (time.perf_counter() - started)

    with team(MOST_WORKERS) as workers:
        a_core = max(workers.map(speed, range(12)))
        cores = math.pow(min(workers.size, free_cores()), 0.9)
    return Speed(a_core * cores * (_BFLOAT16_GAIN if precision == "bfloat16" else 1))
