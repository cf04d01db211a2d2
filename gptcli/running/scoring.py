"""How surprised a model is by each token: the loss that training lowers."""

from collections.abc import Sequence

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.engine.cpu.threads import Team
from gptcli.engine.policy import job
from gptcli.model.probabilities import cross_entropy
from gptcli.model.transformer import Transformer, forward, unembed
from gptcli.running.batching import by_length, inputs_and_targets

_BATCH_TOKENS = 1024
_LOGIT_ROWS = 256  # a large vocabulary makes each row of logits 200 KB or more


def windows(ids: Ids, context: int) -> list[Ids]:
    """Consecutive windows. They overlap by one token, so each but the first is predicted once."""
    return [ids[start : start + context + 1] for start in range(0, len(ids) - 1, context)]


def losses(model: Transformer, rows: Sequence[Ids], workers: Team) -> list[Array]:
    """For each row, -log p of every token after its first."""

    def score(group: list[int]) -> dict[int, Array]:
        ids, targets = inputs_and_targets([rows[index] for index in group])
        stream, flat = forward(model, ids).reshape(ids.size, -1), targets.ravel()
        spans = [slice(start, start + _LOGIT_ROWS) for start in range(0, ids.size, _LOGIT_ROWS)]
        parts = [cross_entropy(unembed(model, stream[s]), flat[s]) for s in spans]
        table = np.concatenate(parts).reshape(ids.shape)
        return {index: row[: len(rows[index]) - 1] for index, row in zip(group, table, strict=True)}

    with job(model.config, sum(map(len, rows)), len(rows)):
        groups = workers.map(score, by_length(rows, _BATCH_TOKENS))
        scored = {index: row for group in groups for index, row in group.items()}
    return [scored[index] for index in range(len(rows))]
