"""Reading activations off any number of texts, in batches and in flat memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.threads import team
from gptcli.engine.policy import job
from gptcli.model.taps import Look
from gptcli.model.transformer import Transformer, forward
from gptcli.running.batching import by_length, pad_left

_BATCH_TOKENS = 512
_SORTED_TOGETHER = 128  # rows; among more, each batch would need less padding


def readings[Key](
    model: Transformer,
    rows: Iterable[tuple[Key, Sequence[int]]],
    names: Sequence[str],
    reduce: Callable[[Array], Array],
) -> Iterator[tuple[Key, list[Array]]]:
    """Each row's key with what `reduce` makes of each named activation, [position, ...].

    The names are inside layers, in their order. Layers after the last are not run.
    The rows come back nearly in order, since those of like length share a batch.
    """
    depth, rest = int(names[-1].split(".")[1]) + 1, iter(rows)

    def batches(some: list[tuple[Key, Sequence[int]]]) -> Iterator[list[tuple[Key, Sequence[int]]]]:
        while some:
            groups = by_length([ids for _, ids in some], model.device.batch_tokens(_BATCH_TOKENS))
            yield from ([some[index] for index in group] for group in groups)
            some = list(islice(rest, _SORTED_TOGETHER))

    def run(batch: list[tuple[Key, Sequence[int]]]) -> list[tuple[Key, list[Array]]]:
        ids, padding = pad_left([row for _, row in batch])
        found: list[list[Array]] = [[] for _ in batch]

        def keep(activation: Array) -> None:
            for own, (_, row), padded in zip(found, batch, activation, strict=True):
                own.append(np.array(reduce(padded[-len(row) :])))  # a view would hold the batch

        forward(model, ids, padding=padding, taps=dict.fromkeys(names, Look(keep)), depth=depth)
        return [(key, own) for (key, _), own in zip(batch, found, strict=True)]

    first = list(islice(rest, _SORTED_TOGETHER))
    tokens = sum(len(ids) for _, ids in first)
    with (
        job(model.config, tokens, len(first)),
        team(at_most=2 if model.device.is_gpu else tokens // (2 * _BATCH_TOKENS) + 1) as workers,
    ):
        yield from chain.from_iterable(workers.map(run, batches(first)))
