"""Arrays for a page, small and exact to the digits that it shows. unpack.js reads them."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from gptcli.arrays import Array


def packed(values: Array, decimals: int) -> dict[str, Any]:
    """Whole numbers of steps, compressed.

    The sign goes into the lowest bit, so small numbers of either sign have high bytes of zero.
    All the lowest bytes come first, then all the next, so that those zeros make long runs.
    """
    largest = max(abs(float(values.max())), abs(float(values.min())), 1)
    decimals = min(decimals, 9 - math.ceil(math.log10(largest)))  # it must fit in 32 bits
    steps = np.rint(values.ravel() * np.float64(10.0**decimals)).astype("<i4")
    folded = ((steps << 1) ^ (steps >> 31)).view("<u4")
    size = max((int(folded.max()).bit_length() + 7) // 8, 1)
    planes = folded.view(np.uint8).reshape(-1, 4)[:, :size].T.tobytes()
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # measured numbers hold no longer repeats
    data = base64.b64encode(packer.compress(planes) + packer.flush()).decode()
    return {"shape": values.shape, "decimals": decimals, "data": data}
