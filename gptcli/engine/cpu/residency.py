"""Keeping weights ready, for work that runs a model more than once.

A checkpoint's weights are read from the file as each is needed, which suits a single look.
`tables` names those that are only looked up in, and never multiplied by.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.products import Packed, Weight, pack, widened


class PackedWeights(dict[str, Any]):
    """Their matrices are multiplied by the kernel."""


def resident(weights: Mapping[str, Any], tables: Collection[str]) -> dict[str, Any]:
    """Every weight in memory, with matrices in their stored precision."""
    return {n: w if w.flags.aligned or n in tables else w.copy("K") for n, w in weights.items()}


def packed(weights: Mapping[str, Any], tables: Collection[str], int8: bool) -> PackedWeights:
    """Matrices laid out for a few tokens at a time, and rounded to 8 bits if asked."""

    def laid_out(name: str, weight: Weight) -> Weight:
        if isinstance(weight, Packed):
            is_rounded = weight.values.dtype == np.int8
            return pack(weight.values, int8=True) if int8 and not is_rounded else weight
        return weight if weight.ndim == 1 or name in tables else pack(weight, int8=int8)

    return PackedWeights({name: laid_out(name, weight) for name, weight in weights.items()})


def trainable(weight: Weight) -> Array:
    """A float32 copy that can be changed without touching the checkpoint."""
    return np.array(widened(weight), order="C")
