"""How surprised a model is by each token: the loss that training lowers."""

from collections.abc import Callable, Sequence

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.cpu.threads import Team
from gptcli.engine.policy import job
from gptcli.model.probabilities import cross_entropy
from gptcli.model.transformer import Transformer, forward, unembed
from gptcli.running.prediction_batches import Batch, Row, batches

_BATCH_TOKENS = 1024
_LOGIT_ROWS = 256  # a large vocabulary makes each row of logits 200 KB or more


def windows(ids: Ids, context: int) -> list[Ids]:
    """Consecutive windows. They overlap by one token, so each but the first is predicted once."""
    return [ids[start : start + context + 1] for start in range(0, len(ids) - 1, context)]


def losses(
    model: Transformer,
    rows: Sequence[Row],
    workers: Team,
    measure: Callable[[Array, Ids], Array] = cross_entropy,
) -> list[Array]:
    """For each row, -log p of every token that counts; or another measure of logits and targets."""

    def score(batch: Batch) -> dict[int, Array]:
        stream = forward(model, batch.ids, visible=batch.visible).reshape(batch.ids.size, -1)
        stream = stream if batch.places is None else stream[batch.places]
        spans = [slice(start, start + _LOGIT_ROWS) for start in range(0, len(stream), _LOGIT_ROWS)]
        table = np.concatenate(
            [measure(unembed(model, stream[s]), batch.targets[s]) for s in spans]
        )
        return {index: table[share] for index, share in batch.shares.items()}

    with job(model.config, sum(map(len, rows)), len(rows)):
        groups = workers.map(
            score, batches(rows, _BATCH_TOKENS, model.config.width) if rows else []
        )
        scored = {index: row for group in groups for index, row in group.items()}
    return [scored[index] for index in range(len(rows))]
