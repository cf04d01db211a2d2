"""Whether a run fits in memory, worked out before it starts."""

from gptcli.engine.devices import CPU, Device
from gptcli.limits import require_memory
from gptcli.model.config import Config
from gptcli.model.parameters import count_parameters
from gptcli.running.gradients import ON_A_CORE, Room, training_bytes
from gptcli.training.plan import Plan

# Float32 numbers for each trained weight on a GPU, beside the weight and the optimizer's two
# averages: its gradient as found, joined, summed and handed over, and the optimizer's scratch.
GRADIENT_COPIES = 5
_LEAST_ROOM = Room(1, 1, 2**24)


def check_memory(
    config: Config, length: int, device: Device, plan: Plan | None = None, stored_bytes: int = 4
) -> None:
    parameters, is_lora = count_parameters(config), bool(plan and plan.rank)
    trained = plan.trained_parameters if plan else parameters
    frozen = stored_bytes * parameters * is_lora
    job = f"Training {parameters:,} parameters on rows of {length:,} tokens"
    advice = "Choose a smaller model or context." + " Or use --lora 16." * (
        stored_bytes < 4 and not is_lora
    )
    if device is CPU:
        require_memory(frozen + _on_cores(config, length, trained, plan), job, advice)
        return
    one_row = 2 * training_bytes(config, length, room=_LEAST_ROOM)
    device.require_memory(frozen + 4 * trained * (3 + GRADIENT_COPIES) + one_row, job, advice)
    require_memory(4 * trained * 5, job, advice)  # the best weights, and a checkpoint


def _on_cores(config: Config, length: int, trained: int, plan: Plan | None) -> int:
    """Weights, the best weights, the optimizer's two averages, and each thread's gradients."""
    activations, workers = training_bytes(config, length), 1
    if plan:
        workers = 1 if plan.shares_products else plan.workers
        rows = min(-(-plan.batch // workers), max(ON_A_CORE.tokens // plan.row, 1))
        usual = training_bytes(config, plan.row, rows)
        activations = max(activations, usual) + (workers - 1) * usual
    return activations + 4 * trained * (4 + 2 * workers)
