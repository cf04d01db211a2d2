"""A mean and a standard deviation of values that come in batches, and are not kept."""

from typing import Any

import numpy as np

from gptcli.arrays import Array


class Moments:
    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self._squares: Any = 0.0  # of the distances from the mean

    def add(self, values: Array) -> None:
        """[batch, ...]. Welford's update, since a sum of raw squares loses small spreads."""
        for value in values:
            self.count += 1
            step = value.astype(np.float64) - self.mean
            self.mean = self.mean + step / self.count
            self._squares = self._squares + step * (value - self.mean)

    @property
    def spread(self) -> Any:
        """The sample's standard deviation, and 0 for a single value."""
        return np.sqrt(self._squares / max(self.count - 1, 1))
