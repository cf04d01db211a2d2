"""Bringing each token's vector to a standard size: [..., width] in and out."""

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.fusion import fused
from gptcli.engine.ops import op


@op
@fused
def rms_norm(x: Array, gain: Array | None, eps: float) -> Array:
    y: Array = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)
    return y if gain is None else y * gain


@op
@fused
def layer_norm(x: Array, gain: Array | None, bias: Array | None, eps: float) -> Array:
    """Centred first, so the root mean square is the standard deviation."""
    y = rms_norm(x - x.mean(axis=-1, keepdims=True), gain, eps)
    return y if bias is None else y + bias
