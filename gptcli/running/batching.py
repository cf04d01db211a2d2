"""Putting texts of different lengths into rectangular batches."""

from collections.abc import Iterator, Sequence

import numpy as np

from gptcli.arrays import Ids, Mask


def by_length(
    rows: Sequence[Sequence[int] | Ids], tokens: int, waste: int = 200
) -> Iterator[list[int]]:
    """Indices of rows, in groups of similar length that hold about `tokens` once padded.

    `waste` is the number of padding tokens that cost about as much as another batch would.
    """
    group: list[int] = []
    real = 0
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index])):
        length = len(rows[index])
        padding = len(group) * length - real
        if group and (real + padding + length > tokens or padding > max(real / 6, waste)):
            yield group
            group, real = [], 0
        group.append(index)
        real += length
    if group:
        yield group


def pad_left(rows: Sequence[Sequence[int]]) -> tuple[Ids, Mask | None]:
    """Ids [batch, time] whose rows end together, and the `padding` that `forward` takes."""
    longest = max(map(len, rows))
    ids = np.array([[0] * (longest - len(row)) + list(row) for row in rows], np.intp)
    return ids, padding_before([longest - len(row) for row in rows], longest)


def padding_before(starts: Sequence[int], length: int) -> Mask | None:
    """[batch, length]: the places before each row's start, if there are any."""
    return np.arange(length) < np.array(starts)[:, None] if any(starts) else None
