"""KV caches that are joined into a batch, or shared among threads."""

import threading
from collections.abc import Sequence

from gptcli.arrays import Array, Mask
from gptcli.model.cache import Cache
from gptcli.running.batching import padding_before


class Stretch(Cache):
    """A cache as one stretch of a long text sees it, while other threads run the stretches before.

    A layer needs only the earlier tokens' keys and values of that layer, so each stretch can
    follow one layer behind the one before it.
    """

    def __init__(self, cache: Cache, start: int, before: Stretch | None) -> None:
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

    The rows end together, so that one step adds a token to each. Shorter ones start with padding.
    """
    length = max(count for _, _, count in rows)
    joined = Cache(rows[0][0].config, len(rows), length + room, rows[0][0].device)
    joined.length = length
    for new, (cache, old, count) in enumerate(rows):
        kept = cache.store[:, :, old, :, cache.length - count : cache.length]
        joined.store[:, :, new, :, length - count : length] = kept
    return joined, padding_before([length - count for _, _, count in rows], joined.capacity)
