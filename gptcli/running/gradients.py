"""The gradient of the loss with respect to the weights."""

from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.autograd import gradients, track, value_of
from gptcli.engine.cpu.products import widened
from gptcli.engine.policy import rounded_to
from gptcli.model.config import Config
from gptcli.model.forward_state import Dropout
from gptcli.model.probabilities import cross_entropy
from gptcli.model.transformer import Transformer, forward, unembed
from gptcli.running.batching import inputs_and_targets


@np.errstate(all="ignore")
def loss_and_gradients(
    model: Transformer,
    rows: Sequence[Ids],
    per_token: float,
    dropout: Dropout | None = None,
    names: Collection[str] | None = None,
) -> tuple[float, dict[str, Array]]:
    """The summed loss times `per_token`, and its gradient for each weight named, or for all."""
    tracked = {
        n: track(widened(model.weights[n])) for n in (model.weights if names is None else names)
    }
    model = replace(model, weights=tracked if names is None else ChainMap(tracked, model.weights))  # type: ignore[arg-type]
    ids, targets = inputs_and_targets(rows)
    with rounded_to(model.precision):
        losses = cross_entropy(unembed(model, forward(model, ids, dropout=dropout)), targets)
        seed = np.full(losses.shape, per_token, losses.dtype)
        found = gradients(losses, seed, list(tracked.values()))
    return float(value_of(losses).sum()) * per_token, dict(zip(tracked, found, strict=True))


def backward_bytes(config: Config, length: int) -> int:
    """About how much memory one text's activations take while they wait for the backward pass."""
    a_layer = 16 * config.width + 5 * config.mlp_width + config.heads * length // 2
    return 4 * length * (config.layers * a_layer + 2 * config.vocab_size)
