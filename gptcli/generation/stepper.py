"""Adding one token after another to a cache, by replaying a recorded forward pass.

A recording keeps its shapes, but a cache grows. So each pass sees the same span of the cache,
with the new token in the last place and the empty places before it masked as padding.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids, Mask
from gptcli.engine.cpu.replay import record
from gptcli.engine.devices import CPU
from gptcli.engine.policy import job
from gptcli.engine.stand_in import Unsupported
from gptcli.model.cache import Cache
from gptcli.model.transformer import Transformer, forward

_STEPS = 64  # to a recording: more would attend over more padding
_SMALL = 2**17  # numbers in a matrix
_is_faithful: dict[Any, bool] = {}  # by config: whether a replay gave what the forward pass gives


def can_replay(model: Transformer) -> bool:
    """A tap may do anything, so a model with edits is never replayed."""
    matrix = model.weights["blocks.0.mlp.down.weight"]
    if isinstance(matrix, np.ndarray) and matrix.itemsize < 4 and matrix.size > _SMALL:
        return False  # it is widened on the way, and a recording would keep every such copy
    return model.device is CPU and not model.edits and _is_faithful.get(model.config, True)


class Stepper:
    def __init__(self, model: Transformer, cache: Cache, padding: Mask | None) -> None:
        self._model, self._cache = model, cache
        self._last = min(cache.length + _STEPS, cache.capacity) - 1
        self._x = np.empty((cache.store.shape[2], 1, model.config.width), np.float32)
        self._padding = np.zeros((len(self._x), self._last + 1), bool)
        if padding is not None:
            self._padding |= padding[:, : self._last + 1]
        self._padding[:, cache.length : self._last] = True
        self._recording: tuple[Array, Callable[[], None]] | None = None
        self._next = cache.length

    def follows(self, cache: Cache) -> bool:
        """Whether this can add the cache's next token."""
        return cache is self._cache and cache.length == self._next <= self._last

    def step(self, ids: Ids) -> Array:
        """As `forward` with a cache: [batch, 1] → [batch, 1, width]."""
        model, cache = self._model, self._cache

        def blocks(x: Array, padding: Mask, store: Array) -> Array:
            return forward(model, ids, cache=self._span(store), padding=padding, restart=(0, x))

        span, arguments = self._span(cache.store), (self._x, self._padding, cache.store)
        self._x[...] = forward(model, ids, cache=span, padding=self._padding, depth=0)
        stream = self._replayed(blocks, arguments) if can_replay(model) else blocks(*arguments)
        cache.store[..., cache.length, :] = cache.store[..., self._last, :]
        self._padding[:, cache.length] = False
        self._next = cache.length = cache.length + 1
        return stream

    def _replayed(self, blocks: Callable[..., Array], arguments: tuple[Array, ...]) -> Array:
        model = self._model
        if self._recording is None:
            try:
                self._recording = record(blocks, *arguments)
            except Unsupported, TypeError, AttributeError:
                _is_faithful[model.config] = False
                return blocks(*arguments)
            return self._recording[0].copy()
        stream, again = self._recording
        with job(model.config, 1, weights=model.weights):
            again()
        if model.config in _is_faithful:
            return stream.copy()
        # A recording cannot see what the pass takes from elsewhere, such as random numbers.
        truth = blocks(*arguments)
        _is_faithful[model.config] = np.allclose(stream, truth, 1e-5, 1e-6 * np.abs(truth).max())
        return truth

    def _span(self, store: Array) -> Cache:
        span = copy(self._cache)
        span.store, span.length = store, self._last
        return span
