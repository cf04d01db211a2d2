"""The KV cache: earlier tokens' keys and values, so that each new token is computed once."""

from gptcli.arrays import Array
from gptcli.engine.devices import CPU, Device
from gptcli.model.config import Config


def cache_bytes(config: Config, tokens: int) -> int:
    return 2 * config.layers * config.kv_heads * config.head_width * tokens * 4


class Cache:
    """Room for `capacity` tokens in each of `batch` rows. Lower `length` to forget the newest."""

    def __init__(self, config: Config, batch: int, capacity: int, device: Device = CPU) -> None:
        device.require_memory(
            cache_bytes(config, batch * capacity),
            f"A KV cache for {batch:,} × {capacity:,} tokens",
            "Ask for fewer tokens or samples.",
        )
        shape = (config.layers, 2, batch, config.kv_heads, capacity, config.head_width)
        self.store = device.zeros(shape)
        self.config, self.device, self.capacity, self.length = config, device, capacity, 0

    def extend(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        """Store the new tokens' k and v [batch, heads, time, d]. Returns those of all so far."""
        end = self.length + k.shape[2]
        keys, values = self.store[layer, 0, :, :, :end], self.store[layer, 1, :, :, :end]
        keys[:, :, self.length :], values[:, :, self.length :] = k, v
        return keys, values
