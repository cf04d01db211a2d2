"""How surprised a model is by each token: the loss that training lowers."""

from collections.abc import Callable, Sequence

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.cpu.threads import Team
from gptcli.engine.ops import finite
from gptcli.engine.policy import job
from gptcli.model.probabilities import cross_entropy
from gptcli.model.transformer import Transformer, forward, unembed
from gptcli.running.prediction_batches import Batch, Row, batches
from gptcli.running.weights import staying_on_device

_BATCH_TOKENS = 1024
_LOGIT_ROWS = 256  # a large vocabulary makes each row of logits 200 KB or more


def windows(ids: Ids, context: int) -> list[Ids]:
    """Consecutive windows. They overlap by one token, so each but the first is predicted once."""
    return [ids[start : start + context + 1] for start in range(0, len(ids) - 1, context)]


def losses(
    model: Transformer,
    rows: Sequence[Row],
    workers: Team,
    measure: Callable[[Array, Ids], Array] | None = None,
) -> list[Array]:
    """For each row, -log p of every token that counts; or another measure of logits and targets."""
    device, own = model.device, staying_on_device(model)
    step, workers = device.batch_tokens(_LOGIT_ROWS), Team(1, None) if device.is_gpu else workers

    def measured(stream: Array, targets: Ids) -> Array:
        if measure:
            return measure(unembed(model, stream), targets)
        return finite(device.fetch(cross_entropy(unembed(own, stream), targets)))

    def score(batch: Batch) -> dict[int, Array]:
        stream = forward(own, batch.ids, visible=batch.visible).reshape(batch.ids.size, -1)
        stream = stream if batch.places is None else stream[batch.places]
        spans = [slice(start, start + step) for start in range(0, len(stream), step)]
        table = np.concatenate([measured(stream[s], batch.targets[s]) for s in spans])
        return {index: table[share] for index, share in batch.shares.items()}

    with job(model.config, sum(map(len, rows)), len(rows)):
        tokens = device.batch_tokens(_BATCH_TOKENS)
        groups = workers.map(score, batches(rows, tokens, model.config.width) if rows else [])
        scored = {index: row for group in groups for index, row in group.items()}
    return [scored[index] for index in range(len(rows))]
