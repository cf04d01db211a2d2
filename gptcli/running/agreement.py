"""Checking that a device computes what model/ says.

PyTorch answers each op with a routine of its own, so it would not notice an edited formula.
"""

from dataclasses import replace

import numpy as np

from gptcli.arrays import example
from gptcli.engine.devices import CPU, Device
from gptcli.errors import GptError
from gptcli.model.config import Config
from gptcli.model.parameters import weight_shapes
from gptcli.model.transformer import Transformer, forward
from gptcli.running.weights import on_device


def require_agreement(config: Config, device: Device) -> None:
    if device is CPU:
        return
    small = replace(config, layers=1, width=8, mlp_width=8, heads=2, kv_heads=2)
    shapes = weight_shapes(small := replace(small, vocab_size=5, context=5))
    model = Transformer(small, {name: example(*shape) / 6 for name, shape in shapes.items()})
    ids, problem = np.arange(5)[None], "gives other numbers"
    try:
        if np.allclose(forward(on_device(model, device), ids), forward(model, ids), 0.01, 0.01):
            return
    except TypeError as error:
        problem = f"cannot run it ({error})"
    raise GptError(
        f"A formula in model/ has been changed, and {device.name} {problem}. Make the same change "
        "in engine/torch/ops.py, or use --device cpu."
    )
