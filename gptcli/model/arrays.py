"""Names for the kinds of array that the model handles."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Activations are float32. The gradient tests run the same code in float64.
Array: TypeAlias = NDArray[Any]
Ids: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool]
