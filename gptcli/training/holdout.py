"""Choosing the held-out text: a fair sample of the whole, and the same for any seed."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from gptcli.arrays import Ids
from gptcli.training.repeats import Pieces, ranges

MOST_HELD_OUT = 5_000_000  # bytes
_FEWEST_WHOLE = 3  # documents that must fit in the held-out text, or it is cut from within them
# Where a passage may end, best first. UTF-8 starts no character with a byte of the last range.
_BREAKS = [re.compile(x) for x in (rb"[\n\0]", rb"[.!?] ", rb" ", rb"(?![\x80-\xbf])")]


def held_out_edges(
    document_ends: Ids, share: float, whole: bool, read: Callable[[int, int], bytes]
) -> Ids:
    """Byte offsets, in pairs: start, stop, start, stop.

    The corpus is a row of units, and one in each run of them is drawn. A unit is a whole document
    if there are many like it, or `whole` says so; otherwise it is a passage of one.
    """
    size = int(document_ends[-1])
    budget = min(share * size, MOST_HELD_OUT)
    passage = min(4 * math.sqrt(budget), budget)  # a larger corpus gets both more and longer ones
    starts = np.concatenate([[0], document_ends[:-1]])
    are_long = (document_ends - starts > max(budget / _FEWEST_WHOLE, passage)) & (not whole)
    inner = [
        np.linspace(start, end, round((end - start) / passage) + 1)[1:-1].astype(np.int64)
        for start, end in zip(starts[are_long], document_ends[are_long], strict=True)
    ]
    edges = np.unique(np.concatenate([[0], document_ends, *inner]))

    def drawn(amount: float) -> Ids:
        units = len(edges) - 1
        runs = np.linspace(0, units, max(round(units * amount / size), 1) + 1).astype(np.int64)
        numbers = np.random.default_rng(0).integers(runs[:-1], runs[1:])
        chosen: Ids = np.stack([edges[numbers], edges[numbers + 1]], axis=1).ravel()
        for index in np.flatnonzero(~np.isin(chosen, np.append(document_ends, 0))):
            ahead = read(int(chosen[index]), max(int(passage / 2), 4))
            chosen[index] += next(found.end() for each in _BREAKS if (found := each.search(ahead)))
        return np.minimum(np.maximum.accumulate(chosen), size)

    def lines(passages: Ids) -> Iterator[tuple[int, list[bytes]]]:
        for start, stop in passages.reshape(-1, 2).tolist():
            yield start, read(start, stop - start).splitlines(keepends=True)

    held = drawn(budget)
    if not (are_long.all() and _are_sorted([some for _, some in islice(lines(held), 50)])):
        return held
    # A passage of a sorted list holds all that starts one way, so that would never be learned.
    # Every other line is held out instead, of twice as many passages.
    ends = (np.cumsum([start, *map(len, some)]) for start, some in lines(drawn(2 * budget)))
    return np.concatenate([each[: len(each) // 2 * 2] for each in ends])


def _are_sorted(passages: list[list[bytes]]) -> bool:
    rising = [a.lower() < b.lower() for lines in passages for a, b in pairwise(lines) if a != b]
    return len(rising) >= 20 and sum(rising) > 0.9 * len(rising)


class Parts(NamedTuple):
    training: Ids  # [ranges, 2], in bytes
    held_out: Ids
    distinct_share: float  # of the training part


def divide(pieces: Pieces, held: Ids, origins: Ids) -> Parts:
    """A passage that comes again counts only in the part in which it first came."""
    edges = np.union1d(pieces.edges, held)
    starts = edges[:-1]
    piece = np.searchsorted(pieces.edges, starts, side="right") - 1
    first_starts = starts - pieces.edges[piece] + pieces.edges[origins[piece]]
    is_held, was_held = (np.searchsorted(held, x, "right") % 2 == 1 for x in (starts, first_starts))
    is_trained = ~is_held & ~was_held
    distinct = np.average(starts == first_starts, weights=np.diff(edges) * is_trained)
    return Parts(ranges(edges, is_trained), ranges(edges, is_held & was_held), float(distinct))
