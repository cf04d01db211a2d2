"""The forward pass's named activations for one text, and their gradients."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint, as_batch
from gptcli.checkpoint.tensors import write_tensors
from gptcli.engine.autograd import Tracked, track
from gptcli.errors import UsageError
from gptcli.files import replacing
from gptcli.limits import require_memory
from gptcli.model.config import Config
from gptcli.model.taps import Taps, capture, chain, matching_names, shape_of
from gptcli.model.transformer import final_norm, forward, unembed
from gptcli.result import Result, brief, short_repr


class Activations(dict[str, Array], Result):
    """Arrays by the names of activations."""

    def __repr__(self) -> str:
        return short_repr(self, [f"{name}: {brief(array)}" for name, array in self.items()])

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() != ".safetensors":
            raise UsageError("The name after -o must end in .safetensors.")
        with replacing(Path(path)) as scratch:
            write_tensors(scratch, self)


def activations(
    model: Checkpoint, ids: Sequence[int], names: Sequence[str], token_types: Ids | None = None
) -> Activations:
    """Each without its batch axis. The pass stops after the last layer that is needed."""
    require_room(model, names, len(ids))
    taps, kept = capture(names)
    to_the_end = "logits" in names or "ln_final.normalized" in names
    layers = [int(name.split(".")[1]) for name in names if name.startswith("blocks.")]
    depth = None if to_the_end else max(layers, default=-1) + 1
    stream = forward(
        model.transformer, as_batch(ids), token_types=token_types, taps=taps, depth=depth
    )
    if to_the_end:
        (unembed if "logits" in names else final_norm)(model.transformer, stream, taps)
    # One array may have two names, as a layer's output is the next one's input.
    return Activations({name: kept.pop(name)[0].copy() for name in names})


def all_logits(model: Checkpoint, ids: Sequence[int], taps: Taps) -> Array:
    """[position, vocab]."""
    model.require_decoder()
    require_room(model, ["logits"], len(ids))
    logits = unembed(model.transformer, forward(model.transformer, as_batch(ids), taps=taps), taps)
    return logits[0, :, : model.tokenizer.vocab_size]


def user_taps(config: Config, taps: Mapping[str, Callable[[Array], Any]]) -> Taps:
    """Each gets one text's activation as a copy, so it may do anything. A name may be a glob."""

    def call(name: str, function: Callable[[Array], Any], activation: Array) -> Array:
        own = activation.reshape(activation.shape[1:]).copy()
        if (returned := function(own)) is None:
            returned = own
        try:
            if not isinstance(returned, Tracked):
                returned = np.asarray(returned, own.dtype)
            whole = np.broadcast_to(returned, own.shape).astype(own.dtype).copy()
            return whole.reshape(activation.shape)
        except ValueError, TypeError:
            what = getattr(returned, "shape", type(returned).__name__)
            raise UsageError(
                f"The tap on {name} returned {what}, not an array of {own.shape}."
            ) from None

    wrapped: Taps = {}
    for glob, function in taps.items():
        wrapped = chain(
            wrapped, {n: partial(call, n, function) for n in matching_names(config, [glob])}
        )
    return wrapped


def tracking(names: Sequence[str]) -> tuple[Taps, dict[str, Array]]:
    """As `capture`, for activations whose gradients will be asked for."""
    tracked: dict[str, Array] = {}

    def watch(name: str, activation: Array) -> Array:
        tracked[name] = track(activation)
        return tracked[name]

    return {name: partial(watch, name) for name in names}, tracked


def require_room(model: Checkpoint, names: Sequence[str], tokens: int) -> None:
    size = sum(4 * math.prod(shape_of(model.config, name, tokens)) for name in names)
    if any(name.endswith("attn_scores") for name in names):  # a layer's are then held whole
        size += 16 * model.config.heads * tokens**2
    require_memory(size, "Keeping these activations", "Choose fewer, or a shorter text.")
