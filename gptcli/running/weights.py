"""A model with its weights in the form that suits the work ahead."""

from dataclasses import replace

from gptcli.engine.cpu import residency
from gptcli.engine.cpu.products import pack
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
    _require_room(model, 1 if int8 else model.weights["embed.weight"].itemsize)
    weights = residency.packed(model.weights, _TABLES, int8)
    if model.config.predicts and "unembed.weight" not in weights:
        weights["unembed.weight"] = pack(output_table(model), int8=int8)
    return replace(model, weights=weights)


def trainable(model: Transformer) -> Transformer:
    _require_room(model, 4)
    copies = {
        name: residency.trainable(model.weights[name]) for name in weight_shapes(model.config)
    }
    return replace(model, weights=copies)


def _require_room(model: Transformer, bytes_each: int) -> None:
    size = count_parameters(model.config) * bytes_each
    require_memory(size, "This model", "Choose a smaller one.")
