"""How a forward pass is run, which changes its speed and nothing else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gptcli.fusion import compiled
from gptcli.model.config import Config
from gptcli.model.matmul import Packed
from gptcli.threads import one_blas_thread


def is_long_job(config: Config, tokens: int) -> bool:
    """Whether running this many tokens repays compiling the ops."""
    return tokens * config.layers * config.width > 6_000_000


@contextmanager
def tuned(config: Config, weights: Mapping[str, Any], tokens: int) -> Iterator[None]:
    if isinstance(weights, dict) and isinstance(weights["blocks.0.mlp.up.weight"], Packed):
        # The kernel has threads of its own, and BLAS's would spin against them.
        with compiled(), one_blas_thread():
            yield
    else:
        with compiled(is_long_job(config, tokens)):
            yield
