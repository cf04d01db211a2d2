"""Names for the kinds of array, and a few helpers that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Activations are float32. The gradient tests run the same code in float64.
type Array = NDArray[Any]
type Ids = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool]


def largest(values: Array, count: int) -> Ids:
    """The indices of the largest values, largest first; ties go to the lower index."""
    contenders = among_largest(values, count) if count < len(values) else np.arange(len(values))
    return contenders[(-values[contenders]).argsort(kind="stable")][:count]


def among_largest(values: Array, count: int) -> Ids:
    """In the order of their indices, and with any that tie for the last place."""
    ids: Ids = (values >= np.partition(values, -count)[-count]).nonzero()[0]
    return ids


def example(*shape: int, seed: int = 0) -> Array:
    """Numbers from -3 to 3 in no order, on which to compare two ways of computing one thing."""
    steps = np.arange(np.prod(shape, dtype=int)) + 1000 * seed
    numbers: Array = (3 * np.sin(steps * steps * 0.7 + 1)).reshape(shape).astype(np.float32)
    return numbers
