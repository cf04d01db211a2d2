"""Adding one token after another to a cache, by replaying a recorded forward pass.

A recording keeps its shapes, but a cache grows. So each pass sees the same span of the cache,
with the new token in the last place and the empty places before it hidden as filler.
"""

from collections.abc import Callable
from copy import copy

import numpy as np

from gptcli.model.arrays import Array, Ids, Mask
from gptcli.model.cache import Cache
from gptcli.model.transformer import Transformer, forward
from gptcli.model.tuning import tuned
from gptcli.replay import record

_STEPS = 64  # to a recording: more would attend over more filler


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

    @np.errstate(all="ignore")
    def step(self, ids: Ids) -> Array:
        """As `forward` with a cache: [batch, 1] → [batch, 1, width]."""
        model, cache = self._model, self._cache

        def blocks(x: Array, padding: Mask, store: Array) -> Array:
            return forward(model, ids, cache=self._span(store), padding=padding, restart=(0, x))

        span = self._span(cache.store)
        self._x[...] = forward(model, ids, cache=span, padding=self._padding, depth=0)
        if self._recording is None:
            self._recording = record(blocks, self._x, self._padding, cache.store)
        else:
            with tuned(model.config, model.weights, ids.size):
                self._recording[1]()
        cache.store[:, :, :, cache.length] = cache.store[:, :, :, self._last]
        self._padding[:, cache.length] = False
        self._next = cache.length = cache.length + 1
        return self._recording[0].copy()

    def _span(self, store: Array) -> Cache:
        span = copy(self._cache)
        span.store, span.length = store, self._last
        return span
