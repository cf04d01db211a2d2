"""A model with its weights in the form that suits the work ahead."""

from dataclasses import replace

from gptcli.engine.cpu import residency
from gptcli.engine.devices import CPU, Device
from gptcli.engine.ops import widened
from gptcli.errors import UsageError
from gptcli.limits import require_memory
from gptcli.model.parameters import count_parameters, weight_shapes
from gptcli.model.transformer import Transformer, output_table

_TABLES = {"embed.weight", "pos_embed.weight", "type_embed.weight"}


def resident(model: Transformer) -> Transformer:
    """For a model that will run more than once."""
    if isinstance(model.weights, dict):
        return model
    _require_room(model, model.weights["embed.weight"].itemsize)
    is_shared = model.config.tied and "unembed.weight" not in model.weights
    tables = _TABLES - {"embed.weight"} if is_shared else _TABLES
    return replace(model, weights=residency.resident(model.weights, tables))


def packed(model: Transformer, *, int8: bool = False) -> Transformer:
    """For a few tokens at a time."""
    if model.device is not CPU:
        raise UsageError("--quantize is for --device cpu. On a GPU, try --precision bfloat16.")
    _require_room(model, 1 if int8 else model.weights["embed.weight"].itemsize)
    weights = residency.PackedWeights()
    for name in (name for name in model.weights if name != "unembed.weight"):
        weight = model.weights[name]
        weights[name] = weight if name in _TABLES else residency.packed(weight, int8)
    if model.config.predicts:  # GPT-2's last norm makes a few inputs hundreds of times the others
        gain = model.weights.get("ln_final.weight")
        sizes = None if gain is None else abs(widened(gain))
        weights["unembed.weight"] = residency.packed(output_table(model), int8, sizes)
    return replace(model, weights=weights)


def trainable(model: Transformer) -> Transformer:
    _require_room(model, 4)
    copies = {
        name: model.device.put(residency.trainable(widened(model.weights[name])))
        for name in weight_shapes(model.config)
    }
    return replace(model, weights=copies)


def on_device(model: Transformer, device: Device) -> Transformer:
    """Matrices of 16 bits stay so, unless float32 is wanted and there is ample room for it."""
    if device is CPU:
        return model
    parameters = count_parameters(model.config)
    size = parameters * model.weights["embed.weight"].itemsize
    device.require_memory(size, "This model", "Choose a smaller one.")
    is_wide = model.precision == "float32" and 12 * parameters < (device.room() or 0)
    weights = {n: device.put(widened(w) if is_wide else w) for n, w in model.weights.items()}
    return replace(model, weights=weights, device=device)


def staying_on_device(model: Transformer) -> Transformer:
    """The same model, whose `forward` and `unembed` give and take its device's own arrays."""
    if model.device is CPU:
        return model
    return replace(model, edits=model.all_taps(None), device=CPU)


def _require_room(model: Transformer, bytes_each: int) -> None:
    size = count_parameters(model.config) * bytes_each
    require_memory(size, "This model", "Choose a smaller one.")
