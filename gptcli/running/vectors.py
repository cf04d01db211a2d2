"""Running many texts: in batches of like length, with a batch on each core."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.threads import team
from gptcli.engine.policy import job
from gptcli.model.transformer import Transformer, forward
from gptcli.running.batching import by_length, pad_left

_BATCH_TOKENS = 512


def vector_for_each(
    model: Transformer,
    rows: Sequence[Sequence[int]],
    reduce: Callable[[list[int], Array], Iterable[Array]],
    depth: int | None = None,
) -> Array:
    """[rows, ...]. `reduce` gets a batch's indices in `rows`, and its left-padded streams."""

    def run(group: list[int]) -> dict[int, Array]:
        ids, padding = pad_left([rows[index] for index in group])
        streams = forward(model, ids, padding=padding, depth=depth)
        return dict(zip(group, reduce(group, streams), strict=True))

    batches = list(by_length(rows, model.device.batch_tokens(_BATCH_TOKENS)))
    with (
        job(model.config, sum(map(len, rows)), len(rows)),
        team(at_most=2 if model.device.is_gpu else max(len(batches) // 2, 1)) as workers,
    ):
        vectors = {index: x for batch in workers.map(run, batches) for index, x in batch.items()}
    return np.array([vectors[index] for index in range(len(rows))], np.float32)
