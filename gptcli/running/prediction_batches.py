"""Batches in which each token that counts is predicted from those before it.

Plain texts are padded into a rectangle. Conversations are laid along one row as a tree, so the
start that they share, such as a system prompt, is computed once, and nothing is padded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gptcli.arrays import Ids, Mask
from gptcli.model.probabilities import IGNORED
from gptcli.running.batching import by_length
from gptcli.text.answers import Transcript
from gptcli.text.tokens import shared_start

type Row = Ids | Transcript
_BRANCHES = 384  # tokens that a tree has beside its first row; attention grows with their square
_MANY = 4096  # the same on a GPU, where a small batch takes as long as a large one


@dataclass(frozen=True)
class Batch:
    ids: Ids  # [batch, time]
    targets: Ids  # [predictions]
    shares: dict[int, slice]  # each row's predictions, by its index
    places: Ids | None = None  # [predictions]: where each is made, unless at every position
    visible: Mask | None = None  # as `forward` takes it


def predicted(row: Row) -> int:
    """How many of its tokens count in the loss."""
    return sum(map(len, row.answers)) if isinstance(row, Transcript) else len(row) - 1


def batches(rows: Sequence[Any], tokens: int, width: int) -> Iterator[Batch]:
    """Of about so many tokens at the most, for a model of this width."""
    if isinstance(rows[0], Transcript):
        return _trees(rows, min(2 * width, _BRANCHES) if tokens < _MANY else _MANY)
    return (_rectangle({n: rows[n] for n in group}) for group in by_length(rows, tokens))


def _rectangle(rows: dict[int, Ids]) -> Batch:
    """Each token's target is the next one. Padding at the end is seen by no real token."""
    padded = np.full((len(rows), max(map(len, rows.values()))), IGNORED, np.intp)
    shares, time = {}, padded.shape[1] - 1
    for slot, (index, row) in enumerate(rows.items()):
        padded[slot, : len(row)] = row
        shares[index] = slice(slot * time, slot * time + len(row) - 1)
    return Batch(np.maximum(padded[:, :-1], 0), padded[:, 1:].ravel(), shares)


def _trees(rows: Sequence[Transcript], room: int) -> Iterator[Batch]:
    """In alphabetical order, each row shares the most with the one before it."""
    ids: list[int] = []
    paths: dict[int, list[int]] = {}  # for each row, the place in `ids` of each of its tokens
    before: list[int] = []
    path: list[int] = []
    for index in sorted(range(len(rows)), key=lambda index: rows[index].ids):
        own = rows[index].ids[: len(rows[index]) - 1]
        shared = shared_start(before, own)
        if paths and len(ids) + len(own) - shared > len(next(iter(paths.values()))) + room:
            yield _tree(rows, ids, paths)
            ids, paths, shared = [], {}, 0
        paths[index] = path = [*path[:shared], *range(len(ids), len(ids) + len(own) - shared)]
        ids, before = ids + own[shared:], own
    yield _tree(rows, ids, paths)


def _tree(rows: Sequence[Transcript], ids: list[int], paths: dict[int, list[int]]) -> Batch:
    counted = [(n, at) for n in paths for answer in rows[n].answers for at in answer]
    edges = accumulate((predicted(rows[n]) for n in paths), initial=0)
    visible = None
    if len(paths) > 1:
        visible = np.zeros((len(ids), len(ids)), bool)
        for path in paths.values():
            visible[np.ix_(path, path)] = np.tri(len(path), dtype=bool)
    return Batch(
        np.array([ids], np.intp),
        np.array([rows[n].ids[at] for n, at in counted], np.intp),
        {n: slice(*ends) for n, ends in zip(paths, pairwise(edges), strict=True)},
        np.array([paths[n][at - 1] for n, at in counted], np.intp),
        visible,
    )
