"""How a forward pass is run, which changes its speed and nothing else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gptcli.fusion import compiled
from gptcli.model.config import Config
from gptcli.model.matmul import Packed
from gptcli.threads import blas_on_free_cores, blas_threads

MANY_TEXTS = 64  # at once are a sign that more will follow


def is_long_job(config: Config, tokens: int, texts: int = 1) -> bool:
    """Whether running this much repays compiling the ops."""
    return texts >= MANY_TEXTS or tokens * config.layers * config.width > 6_000_000


@contextmanager
def tuned(config: Config, weights: Mapping[str, Any], tokens: int) -> Iterator[None]:
    packed = isinstance(weights, dict) and isinstance(weights["blocks.0.mlp.up.weight"], Packed)
    # The kernel has threads of its own, and BLAS's would spin against them.
    blas = blas_threads(1) if packed else blas_on_free_cores()
    with compiled(packed or is_long_job(config, tokens)), blas:
        yield
