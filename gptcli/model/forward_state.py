"""What one forward pass carries along. Inside a layer, names are relative to that layer."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.tiles import Observer
from gptcli.engine.ops import keep_mask, linear
from gptcli.model.cache import Cache
from gptcli.model.config import Config, Rope
from gptcli.model.lora import lora_update
from gptcli.model.norms import layer_norm, rms_norm
from gptcli.model.taps import Look, NamedTap, Taps, activation_names, matching_names

_INSIDE_ATTENTION = "attn.attn_scores", "attn.pattern"


@dataclass(frozen=True)
class Dropout:
    """Zeroing a random share of each branch, so that training cannot rely on any one number."""

    rate: float
    random: np.random.Generator


class ForwardState:
    masks: dict[int, Array]  # by window; 0 is the whole text
    rotations: dict[Rope, Array]

    def __init__(
        self,
        config: Config,
        weights: Mapping[str, Any],
        taps: Taps,
        cache: Cache | None = None,
        dropout: Dropout | None = None,
    ) -> None:
        if taps and (unknown := taps.keys() - activation_names(config).keys()):
            matching_names(config, map(glob.escape, unknown))  # refuses them, with a hint
        self.config, self.weights, self.cache = config, weights, cache
        self._taps, self._dropout = taps, dropout
        self.layer, self._prefix = 0, ""

    def enter(self, layer: int) -> None:
        self.layer, self._prefix = layer, f"blocks.{layer}."

    def tap(self, name: str, x: Array) -> Array:
        if self._taps and (tap := self._taps.get(self._prefix + name)):
            return tap(x)
        return x

    def attention_tap(self) -> NamedTap | None:
        if not self._taps:
            return None
        scores, pattern = (self._taps.get(self._prefix + name) for name in _INSIDE_ATTENTION)
        if isinstance(pattern, Look) and not scores:
            return Observer("attn.pattern", pattern)
        return self.tap if scores or pattern else None

    def linear(self, name: str, x: Array) -> Array:
        weights, name = self.weights, self._prefix + name
        y = linear(x, weights[name + ".weight"], weights.get(name + ".bias"))
        if name + ".lora_a" in weights:
            y = y + lora_update(x, weights[name + ".lora_a"], weights[name + ".lora_b"])
        return y

    def norm(self, name: str, x: Array) -> Array:
        path, eps = self._prefix + name, self.config.norm_eps
        gain, bias = self.weights.get(path + ".weight"), self.weights.get(path + ".bias")
        y = rms_norm(x, gain, eps) if self.config.norm == "rms" else layer_norm(x, gain, bias, eps)
        return self.tap(name + ".normalized", y)

    def dropout(self, x: Array) -> Array:
        return x * keep_mask(x, self._dropout.rate, self._dropout.random) if self._dropout else x
