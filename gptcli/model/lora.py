"""LoRA: a frozen matrix W acts as W + B·A, where A and B are thin and are all that is trained."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.ops import linear, matmul, widened
from gptcli.model.config import Config
from gptcli.model.parameters import Shape, iter_weight_shapes


def lora_update(x: Array, a: Array, b: Array) -> Array:
    """x · (B·A)ᵀ, without ever making B·A: [..., in] → [..., rank] → [..., out]."""
    return linear(linear(x, a, None), b, None)


def lora_shapes(config: Config, rank: int) -> dict[str, Shape]:
    """For each matrix of the blocks. Queries, keys and values are one matrix, so they share A."""
    shapes: dict[str, Shape] = {}
    for name, shape in iter_weight_shapes(config):
        if name.startswith("blocks.") and len(shape) == 2:
            module = name.removesuffix(".weight")
            shapes |= {f"{module}.lora_a": (rank, shape[1]), f"{module}.lora_b": (shape[0], rank)}
    return shapes


def first_adapter(config: Config, rank: int, seed: int) -> dict[str, Array]:
    """B starts at zero, so the model starts as it was."""
    random = np.random.default_rng(seed)
    return {
        name: random.standard_normal(shape, np.float32) * name.endswith("a") / shape[1] ** 0.5
        for name, shape in lora_shapes(config, rank).items()
    }


def merged(weights: Mapping[str, Any], name: str) -> Array:
    """A weight in float32, with its update if it has one."""
    weight: Array = widened(weights[name])
    module = name.removesuffix(".weight")
    if f"{module}.lora_a" not in weights:
        return weight
    update: Array = matmul(weights[f"{module}.lora_b"], weights[f"{module}.lora_a"])
    return weight + update
