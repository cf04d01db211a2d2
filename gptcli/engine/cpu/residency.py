"""Keeping weights ready, for work that runs a model more than once.

A checkpoint's weights are read from the file as each is needed, which suits a single look.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.products import Packed, Weight, pack, widened


class PackedWeights(dict[str, Any]):
    """Their matrices are multiplied by the kernel."""


def resident(weights: Mapping[str, Any], tables: Collection[str]) -> dict[str, Any]:
    """Every weight in memory, in its stored precision. `tables` are only looked up in."""
    return {n: w if w.flags.aligned or n in tables else w.copy("K") for n, w in weights.items()}


def packed(weight: Weight, int8: bool, input_sizes: Array | None = None) -> Weight:
    """A matrix laid out for a few tokens at a time, and rounded to 8 bits if asked."""
    if isinstance(weight, Packed):
        if not int8 or weight.values.dtype == np.int8:
            return weight
        weight = weight.values
    return weight if weight.ndim == 1 else pack(weight, int8=int8, input_sizes=input_sizes)


def trainable(weight: Weight) -> Array:
    """A float32 copy that can be changed without touching the checkpoint."""
    return np.array(widened(weight), order="C")
