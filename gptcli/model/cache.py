"""The KV cache: earlier tokens' keys and values, so that each new token is computed once."""

import threading
from collections.abc import Sequence

import numpy as np

from gptcli.limits import require_memory
from gptcli.model.arrays import Array, Mask
from gptcli.model.batching import filler_before
from gptcli.model.config import Config


def cache_bytes(config: Config, tokens: int) -> int:
    return 2 * config.layers * config.kv_heads * config.head_width * tokens * 4


class Cache:
    """Room for `capacity` tokens in each of `batch` rows. Lower `length` to forget the newest."""

    def __init__(self, config: Config, batch: int, capacity: int) -> None:
        require_memory(
            cache_bytes(config, batch * capacity),
            f"A KV cache for {batch:,} × {capacity:,} tokens",
            "Ask for fewer tokens or samples.",
        )
        shape = (config.layers, 2, batch, config.kv_heads, capacity, config.head_width)
        # Each head's rows lie together in memory, but are indexed [batch, time, head, width].
        self.store = np.zeros(shape, np.float32).swapaxes(3, 4)
        self.config = config
        self.capacity = capacity
        self.length = 0

    def extend(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        """Store the new tokens' keys and values, and return those of all the tokens so far."""
        end = self.length + k.shape[1]
        keys, values = self.store[layer, 0, :, :end], self.store[layer, 1, :, :end]
        keys[:, self.length :], values[:, self.length :] = k, v
        return keys, values


class Stretch(Cache):
    """A cache as one stretch of a long text sees it, while other threads run the stretches before.

    A layer needs only the earlier tokens' keys and values of that layer, so each stretch can
    follow one layer behind the one before it.
    """

    def __init__(self, cache: Cache, start: int, before: "Stretch | None") -> None:
        self.store, self.config, self.capacity = cache.store, cache.config, cache.capacity
        self.length, self._before = start, before
        self._stored = [threading.Event() for _ in range(cache.config.layers)]

    def extend(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        keys, values = super().extend(layer, k, v)
        if self._before:
            self._before._stored[layer].wait()
        self._stored[layer].set()
        return keys, values

    def close(self) -> None:
        """Even after a failure, no later stretch is left waiting."""
        for stored in self._stored:
            stored.set()


def gather(rows: Sequence[tuple[Cache, int, int]], room: int) -> tuple[Cache, Mask | None]:
    """A new cache from the last `count` tokens of each (cache, row, count), and its padding.

    The rows end together, so that one step adds a token to each. Shorter ones start with filler.
    """
    length = max(count for _, _, count in rows)
    joined = Cache(rows[0][0].config, len(rows), length + room)
    joined.length = length
    for new, (cache, old, count) in enumerate(rows):
        kept = cache.store[:, :, old, cache.length - count : cache.length]
        joined.store[:, :, new, length - count : length] = kept
    return joined, filler_before([length - count for _, _, count in rows], joined.capacity)
