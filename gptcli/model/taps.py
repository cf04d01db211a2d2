"""Taps: functions that look at a named activation, and may replace it.

Names follow TransformerLens, without `hook_`. A tap returns the array to carry on with. The
forward pass may reuse that array's memory, so a tap copies what it wants to keep.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from gptcli.model import ops
from gptcli.model.arrays import Array
from gptcli.model.config import Config

Tap: TypeAlias = Callable[[Array], Array]
Taps: TypeAlias = Mapping[str, Tap]


def activation_names(config: Config) -> list[str]:
    """Every name that can be tapped, in the order of the forward pass."""
    rotated = ["attn.rot_q", "attn.rot_k"] if config.positions == "rope" else []
    attention = ["attn.q", "attn.k", "attn.v", *rotated, "attn.attn_scores", "attn.pattern"]
    attention += ["attn.z", "attn_out"]
    mlp = ["mlp.pre", *(["mlp.pre_linear"] if config.gated else []), "mlp.post", "mlp_out"]
    middle = [] if config.parallel else ["resid_mid"]
    if config.post_norm:
        block = [*attention, "ln1.normalized", *middle, *mlp, "ln2.normalized"]
    else:
        block = ["ln1.normalized", *attention, *middle, "ln2.normalized", *mlp]
    return [
        "embed",
        *(["pos_embed"] if config.positions in ("learned", "sinusoidal") else []),
        *(["ln_embed.normalized"] if config.embed_norm else []),
        *(
            f"blocks.{layer}.{name}"
            for layer in range(config.layers)
            for name in ("resid_pre", *block, "resid_post")
        ),
        *(["ln_final.normalized"] if config.final_norm else []),
        *(["logits"] if config.predicts else []),
    ]


def capture(names: Iterable[str]) -> tuple[Taps, dict[str, Array]]:
    """Taps that keep these activations, and the dict that a forward pass will fill."""
    kept: dict[str, Array] = {}

    def keep(name: str, activation: Array) -> Array:
        kept[name] = activation.copy()
        return activation

    return {name: partial(keep, name) for name in names}, kept


def ablate(config: Config, heads: Iterable[tuple[int, int]]) -> Taps:
    """Zero the output of each (layer, head)."""
    masks: dict[int, Array] = {}
    for layer, head in heads:
        masks.setdefault(layer, np.ones((config.heads, 1), np.float32))[head] = 0
    return {f"blocks.{layer}.attn.z": partial(ops.scale, by=mask) for layer, mask in masks.items()}


def steer(layer: int, direction: Array) -> Taps:
    """Add one vector to the residual stream at every position, as it enters a layer."""
    return {f"blocks.{layer}.resid_pre": lambda x: ops.add(x, direction)}


def chain(first: Taps, second: Taps) -> Taps:
    """Both sets of taps. Where they meet, the second sees what the first returned."""

    def both(name: str) -> Tap:
        return lambda x: second[name](first[name](x))

    return {**first, **second, **{name: both(name) for name in first.keys() & second.keys()}}
