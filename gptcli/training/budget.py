"""How much work a run may do, and the plan that spends it."""

import time
from dataclasses import replace

from gptcli.model.config import Config
from gptcli.training import sizing
from gptcli.training.hardware import Hardware
from gptcli.training.material import AnyCorpus, Data
from gptcli.training.plan import Plan, make_plan
from gptcli.training.presets import Recipe
from gptcli.training.settings import TrainingSettings

_USUAL_ON_A_GPU = 60.0  # seconds, at the most
_WORK_A_BYTE = 4e-4  # on a GPU, with no --time
_COMPILING, _REPAYS_COMPILING = 60.0, 240.0  # seconds


class Budget:
    """A run that is resumed has its `work` already, so it keeps its plan on any device."""

    def __init__(
        self,
        hardware: Hardware,
        settings: TrainingSettings,
        corpus: AnyCorpus,
        work: float | None,
        started: float,
        compiled: bool | None,
    ) -> None:
        self._hardware, self._is_settled, self._compiled = hardware, bool(work), compiled
        self._deadline = settings.time and started + settings.time
        self._usual = sizing.usual_work(corpus.size, corpus.has_short_documents)
        if hardware.gpus:
            self._usual = max(self._usual, _WORK_A_BYTE * corpus.size)
        self.work = work or self._work_for(None)

    def plan(self, settings: TrainingSettings, recipe: Recipe, config: Config, data: Data) -> Plan:
        plan = make_plan(settings, recipe, config, data, self.work, self._hardware.gpus)
        is_compiled = plan.is_regular and (
            self._repays_compiling(plan) if self._compiled is None else self._compiled
        )
        if self._hardware.gpus and not self._is_settled:  # its speed depends on the model's shape
            self.work = self._work_for(replace(plan, is_compiled=is_compiled))
            plan = make_plan(settings, recipe, config, data, self.work, self._hardware.gpus)
        return replace(plan, is_compiled=is_compiled)

    def _work_for(self, plan: Plan | None) -> float:
        if self._deadline:
            left = self._deadline - time.monotonic()
            left -= min(_COMPILING, left / 2) if plan and plan.is_compiled else 0
            return self._hardware.work_in(max(left, 0.1), plan)
        if self._hardware.gpus:
            return min(self._usual, self._hardware.work_in(_USUAL_ON_A_GPU, plan))
        return self._usual

    def _repays_compiling(self, plan: Plan) -> bool:
        if plan.grows or not self._hardware.device.can_compile():  # each shape is compiled anew
            return False
        return self._hardware.seconds_for(plan) > _REPAYS_COMPILING
