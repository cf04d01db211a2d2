"""The forward pass's named activations for one text, and their gradients."""

import math
from collections.abc import Sequence
from functools import partial

from gptcli.arrays import Array
from gptcli.checkpoint.loading import Model, as_batch
from gptcli.engine.autograd import track
from gptcli.limits import require_memory
from gptcli.model.taps import Taps, capture, shape_of
from gptcli.model.transformer import final_norm, forward, unembed


def activations(model: Model, ids: Sequence[int], names: Sequence[str]) -> dict[str, Array]:
    """Each without its batch axis. The pass stops after the last layer that is needed."""
    require_room(model, names, len(ids))
    taps, kept = capture(names)
    to_the_end = "logits" in names or "ln_final.normalized" in names
    layers = [int(name.split(".")[1]) for name in names if name.startswith("blocks.")]
    depth = None if to_the_end else max(layers, default=-1) + 1
    stream = forward(model.transformer, as_batch(ids), taps=taps, depth=depth)
    if to_the_end:
        (unembed if "logits" in names else final_norm)(model.transformer, stream, taps)
    return {name: kept[name][0] for name in names}


def tracking(names: Sequence[str]) -> tuple[Taps, dict[str, Array]]:
    """As `capture`, for activations whose gradients will be asked for."""
    tracked: dict[str, Array] = {}

    def watch(name: str, activation: Array) -> Array:
        tracked[name] = track(activation)
        return tracked[name]

    return {name: partial(watch, name) for name in names}, tracked


def require_room(model: Model, names: Sequence[str], tokens: int) -> None:
    size = sum(4 * math.prod(shape_of(model.config, name, tokens)) for name in names)
    require_memory(size, "Keeping these activations", "Choose fewer, or a shorter text.")
