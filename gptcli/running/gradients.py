"""The gradient of the loss with respect to the weights."""

import math
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.autograd import reached_gradients, track, value_of
from gptcli.engine.cpu.products import widened
from gptcli.engine.ops import lookup
from gptcli.engine.policy import rounded_to
from gptcli.model.config import Config
from gptcli.model.forward_state import Dropout
from gptcli.model.probabilities import cross_entropy
from gptcli.model.transformer import Transformer, forward, unembed
from gptcli.running.prediction_batches import Batch, Row, batches

MICRO_BATCH = 1100  # tokens that go through the model together
_MOST_KEPT = 2.5e9  # bytes of activations. Past this, layers are computed again when needed.
_MOST_LOGITS = 2**26  # at once


@np.errstate(all="ignore")
def loss_and_gradients(
    model: Transformer,
    rows: Sequence[Row],
    per_token: float,
    dropout: Dropout | None = None,
    names: Collection[str] | None = None,
) -> tuple[float, dict[str, Array]]:
    """The summed loss times `per_token`, and its gradient for each weight named, or for all.

    A few rows go through at a time, so memory does not grow with their number.
    """
    backward = _Backward(model, list(model.weights if names is None else names), per_token)
    with rounded_to(model.precision):
        loss = sum(backward.add(x, dropout) for x in batches(rows, MICRO_BATCH, model.config.width))
    found, weights = backward.totals, model.weights
    return loss, {n: found[n] if n in found else np.zeros_like(weights[n]) for n in backward.names}


class _Backward:
    def __init__(self, model: Transformer, names: list[str], per_token: float) -> None:
        self.names, self._plain, self._per_token = names, model, per_token
        self._tracked = {name: track(widened(model.weights[name])) for name in names}
        weights: Any = {**model.weights, **self._tracked}
        self._model = replace(model, weights=weights)
        self.totals: dict[str, Array] = {}

    def add(self, batch: Batch, dropout: Dropout | None) -> float:
        """Of a long text, only the stream between stages is kept: gradient checkpointing."""
        config, ids, visible = self._plain.config, batch.ids, batch.visible
        stages = min(
            math.ceil(len(ids) * _layer_bytes(config, ids.shape[1]) / _MOST_KEPT), config.layers
        )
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
            entering = entering and (entering[0], track(entering[1]))
            x = forward(
                self._model, ids, visible=visible, dropout=masks, restart=entering, depth=stop
            )
            if dx is None:
                x = x.reshape(ids.size, -1)
                x = x if batch.places is None else lookup(x, batch.places)
                loss, dx = self._output(value_of(x), batch.targets)
            dx = self._back(x, dx, entering and entering[1])
        return loss

    def _output(self, stream: Array, targets: Ids) -> tuple[float, Array]:
        """The loss, and its gradient with respect to the stream."""
        loss, parts, step = 0.0, [], max(_MOST_LOGITS // self._plain.config.vocab_size, 1)
        for start in range(0, len(stream), step):
            x = track(stream[start : start + step])
            losses = cross_entropy(unembed(self._model, x), targets[start : start + step])
            loss += float(value_of(losses).sum()) * self._per_token
            parts.append(
                self._back(losses, np.full(losses.shape, self._per_token, losses.dtype), x)
            )
        return loss, parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _back(self, output: Array, seed: Array, entering: Any) -> Any:
        """Adds to the weights' gradients, and returns that of what entered."""
        sources = [*self._tracked.values(), *([] if entering is None else [entering])]
        found = reached_gradients(output, seed, sources)
        for name, gradient in zip(self._tracked, found, strict=False):
            if gradient is not None:
                self.totals[name] = (
                    self.totals[name] + gradient if name in self.totals else gradient
                )
        return found[-1]


def _layer_bytes(config: Config, length: int) -> int:
    a_layer = 16 * config.width + 5 * config.mlp_width + config.heads * length // 2
    return 4 * length * config.layers * a_layer


def backward_bytes(config: Config, length: int) -> int:
    """About how much memory one text's activations take while they wait for the backward pass."""
    return _layer_bytes(config, length) + 8 * length * config.vocab_size


def training_bytes(config: Config, length: int, rows: int = 1) -> int:
    """The same for `loss_and_gradients`, which keeps only a part of a long text's."""
    layers, tokens = rows * _layer_bytes(config, length), rows * length
    kept = max(min(layers, _MOST_KEPT), layers / config.layers)
    streams = 4 * tokens * config.width * config.layers * (layers > _MOST_KEPT)
    return int(kept + streams + 8 * min(tokens * config.vocab_size, _MOST_LOGITS))
