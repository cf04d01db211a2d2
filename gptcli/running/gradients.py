"""The gradient of the loss with respect to the weights."""

import math
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.ops import lookup
from gptcli.engine.policy import rounded_to
from gptcli.model.config import Config
from gptcli.model.forward_state import Dropout
from gptcli.model.probabilities import cross_entropy
from gptcli.model.transformer import Transformer, forward, unembed
from gptcli.running.prediction_batches import Batch, Row, batches
from gptcli.running.weights import staying_on_device

_FILLS_A_GPU = 66_000  # tokens; a larger micro-batch is no faster


@dataclass(frozen=True)
class Room:
    """How much is held at once."""

    tokens: int = 1100  # of a micro-batch: they go through the model together
    activations: float = 2.5e9  # bytes. Past this, layers are computed again when needed.
    logits: int = 2**26


ON_A_CORE = Room()


@np.errstate(all="ignore")
def loss_and_gradients(
    model: Transformer,
    rows: Sequence[Row],
    per_token: float,
    dropout: Dropout | None = None,
    names: Collection[str] | None = None,
    room: Room = ON_A_CORE,
) -> tuple[float, dict[str, Array]]:
    """The summed loss times `per_token`, and its gradient for each weight named, or for all.

    A few rows go through at a time, so memory does not grow with their number.
    """
    backward = Backward(model, list(model.weights if names is None else names), per_token, room)
    micro_batches = batches(rows, room.tokens, model.config.width)
    return float(sum(backward.add(batch, dropout) for batch in micro_batches)), backward.totals()


class Backward:
    """Adds up the gradients of micro-batches, on the model's device."""

    def __init__(self, model: Transformer, names: list[str], per_token: float, room: Room) -> None:
        self._device, self._per_token, self._room = model.device, per_token, room
        self._plain = model = staying_on_device(model)
        self._tracked = {name: self._device.track(model.weights[name]) for name in names}
        self._model = replace(model, weights={**model.weights, **self._tracked})
        self._totals: dict[str, Array] = {}

    def totals(self) -> dict[str, Array]:
        found, zeros = self._totals, self._device.zeros
        return {n: found[n] if n in found else zeros(w.shape) for n, w in self._tracked.items()}

    def add(self, batch: Batch, dropout: Dropout | None) -> Any:
        """Returns its share of the loss."""
        with rounded_to(self._plain.precision):
            return self._in_stages(batch, dropout)

    def _in_stages(self, batch: Batch, dropout: Dropout | None) -> Any:
        """Of a long text, only the stream between stages is kept: gradient checkpointing."""
        config, ids, visible, device = self._plain.config, batch.ids, batch.visible, self._device
        stages = checkpoint_stages(config, *ids.shape, room=self._room)
        edges = [config.layers * stage // stages for stage in range(stages + 1)]
        starts: list[tuple[Any, Dropout | None]] = []
        entering = None
        for stop in edges[1:-1]:
            starts.append((entering, deepcopy(dropout)))  # to draw the same masks again
            x = forward(
                self._plain, ids, visible=visible, dropout=dropout, restart=entering, depth=stop
            )
            entering = stop, x
        starts.append((entering, dropout))

        loss, dx = 0.0, None
        for (entering, masks), stop in zip(reversed(starts), reversed(edges), strict=False):
            entering = entering and (entering[0], device.track(entering[1]))
            x = forward(
                self._model, ids, visible=visible, dropout=masks, restart=entering, depth=stop
            )
            if dx is None:
                x = x.reshape(-1, config.width)
                x = x if batch.places is None else lookup(x, batch.places)
                loss, dx = self._output(device.value_of(x), batch.targets)
            dx = self._back(x, dx, entering and entering[1])
        return loss

    def _output(self, stream: Array, targets: Ids) -> tuple[Any, Array]:
        """The loss, and its gradient with respect to the stream."""
        device, step = self._device, max(self._room.logits // self._plain.config.vocab_size, 1)
        loss, parts = 0.0, []
        for start in range(0, len(stream), step):
            x = device.track(stream[start : start + step])
            losses = cross_entropy(unembed(self._model, x), targets[start : start + step])
            loss += device.value_of(losses).sum() * self._per_token
            seed = device.library.full_like(device.value_of(losses), self._per_token)
            parts.append(self._back(losses, seed, x))
        return loss, parts[0] if len(parts) == 1 else device.library.concatenate(parts)

    def _back(self, output: Array, seed: Array, entering: Any) -> Any:
        """Adds to the weights' gradients, and returns that of what entered."""
        sources = [*self._tracked.values(), *([] if entering is None else [entering])]
        found, totals = self._device.gradients(output, seed, sources), self._totals
        for name, gradient in zip(self._tracked, found, strict=False):
            if gradient is not None:
                totals[name] = totals[name] + gradient if name in totals else gradient
        return found[-1]


def checkpoint_stages(config: Config, rows: int, length: int, *, room: Room) -> int:
    return min(math.ceil(rows * _layer_bytes(config, length) / room.activations), config.layers)


def room_within(config: Config, length: int, free: float) -> Room:
    """The largest micro-batches that fit so many bytes of a GPU, with a margin."""
    rows = max(int(0.7 * free / backward_bytes(config, length)), 1)
    tokens = min(rows * (length + 1), max(_FILLS_A_GPU, length + 1))
    return Room(tokens, 0.7 * free if rows > 1 else 0.5 * free, max(int(free / 24), 1))


def _layer_bytes(config: Config, length: int) -> int:
    a_layer = 16 * config.width + 5 * config.mlp_width + config.heads * length // 2
    return 4 * length * config.layers * a_layer


def backward_bytes(config: Config, length: int) -> int:
    """About how much memory one text's activations take while they wait for the backward pass."""
    return _layer_bytes(config, length) + 8 * length * config.vocab_size


def training_bytes(config: Config, length: int, rows: int = 1, room: Room = ON_A_CORE) -> int:
    """The same for `loss_and_gradients`, which keeps only a part of a long text's."""
    layers, tokens = rows * _layer_bytes(config, length), rows * length
    kept = max(min(layers, room.activations), layers / config.layers)
    streams = 4 * tokens * config.width * config.layers * (layers > room.activations)
    return int(kept + streams + 8 * min(tokens * config.vocab_size, room.logits))
