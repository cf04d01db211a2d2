"""How surprised a model is by each token: the loss that training lowers."""

from collections.abc import Callable, Sequence

import numpy as np

from gptcli.fusion import compiled
from gptcli.model import ops
from gptcli.model.arrays import Array, Ids
from gptcli.model.batching import by_length
from gptcli.model.config import Config
from gptcli.model.tape import recording
from gptcli.model.transformer import Transformer, forward, unembed
from gptcli.model.tuning import is_long_job
from gptcli.threads import Team

_BATCH_TOKENS = 1024
_LOGIT_ROWS = 256  # a large vocabulary makes each row of logits 200 KB or more


def windows(ids: Ids, context: int) -> list[Ids]:
    """Consecutive windows. They overlap by one token, so each but the first is predicted once."""
    return [ids[start : start + context + 1] for start in range(0, len(ids) - 1, context)]


def inputs_and_targets(rows: Sequence[Ids]) -> tuple[Ids, Ids]:
    """Each token's target is the next one. Filler at the end is seen by no real token."""
    padded = np.full((len(rows), max(map(len, rows))), ops.IGNORED, np.intp)
    for slots, row in zip(padded, rows, strict=True):
        slots[: len(row)] = row
    return np.maximum(padded[:, :-1], 0), padded[:, 1:]


def losses(model: Transformer, rows: Sequence[Ids], workers: Team) -> list[Array]:
    """For each row, -log p of every token after its first."""

    def score(group: list[int]) -> dict[int, Array]:
        ids, targets = inputs_and_targets([rows[index] for index in group])
        stream, flat = forward(model, ids).reshape(ids.size, -1), targets.ravel()
        spans = [slice(start, start + _LOGIT_ROWS) for start in range(0, ids.size, _LOGIT_ROWS)]
        parts = [ops.cross_entropy(unembed(model, stream[s]), targets=flat[s]) for s in spans]
        table = np.concatenate(parts).reshape(ids.shape)
        return {index: row[: len(rows[index]) - 1] for index, row in zip(group, table, strict=True)}

    with compiled(is_long_job(model.config, sum(map(len, rows)), len(rows))):
        groups = workers.map(score, by_length(rows, _BATCH_TOKENS))
        scored = {index: row for group in groups for index, row in group.items()}
    return [scored[index] for index in range(len(rows))]


@np.errstate(all="ignore")
def loss_and_gradients(
    model: Transformer,
    rows: Sequence[Ids],
    per_token: float,
    dropout: Callable[[Array], Array] | None = None,
) -> tuple[float, dict[str, Array]]:
    """The summed loss times `per_token`, and its gradient with respect to every weight."""
    ids, targets = inputs_and_targets(rows)
    with recording() as tape:
        logits = unembed(model, forward(model, ids, dropout=dropout))
        loss = ops.cross_entropy(logits, targets=targets)
    gradients = tape.gradients(loss, np.full_like(loss, per_token), list(model.weights.values()))
    return float(loss.sum()) * per_token, dict(zip(model.weights, gradients, strict=True))


def backward_bytes(config: Config, length: int) -> int:
    """About how much memory one text's activations take while they wait for the backward pass."""
    a_layer = 16 * config.width + 5 * config.mlp_width + config.heads * length // 2
    return 4 * length * (config.layers * a_layer + config.vocab_size)
