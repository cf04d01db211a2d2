"""Keeping a model's weights ready, for work that runs it more than once.

A checkpoint's weights are read from the file as each is needed, which suits a single look.
"""

from dataclasses import replace

import numpy as np

from gptcli.limits import require_memory
from gptcli.model.arrays import Array
from gptcli.model.matmul import Packed, pack, widened
from gptcli.model.parameters import count_parameters, weight_shapes
from gptcli.model.transformer import Transformer, output_table


def resident(model: Transformer) -> Transformer:
    """Every weight in memory, with matrices in their stored precision."""
    if isinstance(model.weights, dict):
        return model
    _check_fits(model, model.weights["embed.weight"].itemsize)

    def kept(name: str, weight: Array) -> Array:
        only_looked_up = _is_table(name) and not (model.config.tied and name == "embed.weight")
        return weight if weight.flags.aligned or only_looked_up else weight.copy("K")

    return replace(model, weights={name: kept(name, w) for name, w in model.weights.items()})


def packed(model: Transformer, *, int8: bool = False) -> Transformer:
    """Matrices laid out for a few tokens at a time, and rounded to 8 bits if asked."""
    _check_fits(model, 1 if int8 else model.weights["embed.weight"].itemsize)

    def laid_out(name: str, weight: Array | Packed) -> Array | Packed:
        if isinstance(weight, Packed):
            is_rounded = weight.values.dtype == np.int8
            return pack(weight.values, int8=True) if int8 and not is_rounded else weight
        return weight if weight.ndim == 1 or _is_table(name) else pack(weight, int8=int8)

    weights = {name: laid_out(name, weight) for name, weight in model.weights.items()}
    if model.config.predicts and "unembed.weight" not in weights:
        weights["unembed.weight"] = pack(output_table(model), int8=int8)
    return replace(model, weights=weights)


def trainable(model: Transformer) -> Transformer:
    """Float32 copies that can be changed without touching the checkpoint."""
    _check_fits(model, 4)
    weights = model.weights
    copies = {
        name: np.array(widened(weights[name]), order="C") for name in weight_shapes(model.config)
    }
    return replace(model, weights=copies)


def _is_table(name: str) -> bool:
    return name in ("embed.weight", "pos_embed.weight", "type_embed.weight")


def _check_fits(model: Transformer, bytes_each: int) -> None:
    size = count_parameters(model.config) * bytes_each
    require_memory(size, "This model", "Choose a smaller one.")
