"""Checking that the MLP treats each token alone.

The KV cache, batches and long texts all run a few tokens apart from the others. If an edit made
the MLP mix tokens, each of those ways would give other numbers, so such an edit is refused.
"""

from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from gptcli.arrays import example
from gptcli.engine.stand_in import Function, StandIn, Unsupported, name_of, unwrapped
from gptcli.errors import GptError
from gptcli.model import transformer
from gptcli.model.activations import ACTIVATIONS
from gptcli.model.config import Config
from gptcli.model.forward_state import ForwardState
from gptcli.model.parameters import weight_shapes


def require_tokens_apart(config: Config) -> None:
    small = replace(config, layers=1, width=4, mlp_width=6)
    Context().run(_try, small, transformer.mlp, ACTIVATIONS[config.activation])


@cache
def _try(config: Config, mlp: Function, _: Function) -> None:
    shapes = weight_shapes(config).items()
    run = ForwardState(config, {n: example(*shape) / 3 for n, shape in shapes if ".mlp." in n}, {})
    run.enter(0)
    first, second = example(2, 3, 4), 9 * example(2, 3, 4, seed=1)
    second[-1, -1] = first[-1, -1]
    with np.errstate(all="ignore"), suppress(Unsupported):  # then it cannot be told
        mlp(run, _Twins(first, second))


class _Twins(StandIn):
    """Two batches that share only their last token. So must all that is made from them."""

    __slots__ = ("other",)

    def __init__(self, value: Any, other: Any) -> None:
        self.value, self.other = value, other

    def apply(self, function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        first, second = (
            function(*unwrapped(arguments, read), **unwrapped(options, read))
            for read in map(attrgetter, ("value", "other"))
        )
        if not isinstance(first, np.ndarray | np.generic):
            return None if first is None else self.refuse(name_of(function))
        if not np.allclose(first.flat[-1:], second.flat[-1:], 1e-4, 1e-5, equal_nan=True):
            raise GptError(
                f"`{name_of(function)}` in the MLP mixes the numbers of different tokens, so the "
                "result would depend on how a text is batched and cached. Apply it along the last "
                "axis alone, as with axis=-1, keepdims=True."
            )
        return _Twins(first, second)
