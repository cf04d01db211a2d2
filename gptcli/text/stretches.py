"""Tokenizing a long text a stretch at a time, with any tokenizer.

`tokenizers` takes some 250 bytes of memory for each character that it is given at once. A token
depends only on the text near it, so stretches overlap, and are joined where both agree.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

type Span = tuple[int, int]

STRETCH = 2**16  # characters
_MARGIN = 512


class Stretch(NamedTuple):
    origin: int  # where its text starts in the whole
    text: str
    ids: list[int]
    spans: list[Span]  # in its own text


def in_stretches(
    encode: Callable[[str], tuple[list[int], list[Span]]], chunks: Iterable[str]
) -> Iterator[Stretch]:
    """The tokens that `encode` would give for the whole text."""
    text, origin, given, wanted = "", 0, 0, STRETCH  # `given` tokens of `text` are already out
    for piece in (c[at : at + STRETCH] for c in chunks for at in range(0, len(c), STRETCH)):
        if len(text := text + piece) < wanted:
            continue
        ids, spans = encode(text)
        starts = [start for start, _ in spans]
        join = bisect_left(starts, len(text) - _MARGIN)
        restart = spans[max(bisect_left(starts, len(text) - 2 * _MARGIN) - 1, 0)][1] if ids else 0
        again, _ = encode(text[restart:])
        if not given < join < len(ids) or again[join - len(ids) :] != ids[join:]:
            wanted = 2 * len(text)  # a huge word, perhaps: try again further on
            continue
        yield Stretch(origin, text, ids[given:join], spans[given:join])
        text, origin, wanted = text[restart:], origin + restart, STRETCH
        given = len(again) - (len(ids) - join)
    ids, spans = encode(text)
    yield Stretch(origin, text, ids[given:], spans[given:])
