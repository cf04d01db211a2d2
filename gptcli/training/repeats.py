"""Finding text that a corpus holds more than once.

The text is cut into pieces where its own bytes say so, at the ends of lines and sentences, so that
every copy of a passage is cut alike. Runs of pieces are then compared by their hashes.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from gptcli.arrays import Array, Ids, Mask

COPY = 2000  # bytes in a row that make a copy, which teaches nothing new
ECHO = 200  # bytes in a row that are no chance likeness
_COPIED_DOCUMENT = 64  # bytes; shorter ones, such as names, repeat by nature
_STOCK_PHRASE = 8  # uses; new text of the same kind will hold it too
_MOST_PIECES = 2**17  # a larger corpus is cut more coarsely, so that memory stays flat
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_ENDS_A_PIECE = np.isin(np.arange(256), [0, ord("\n"), ord("."), "。".encode()[-1]])


@dataclass(frozen=True)
class Pieces:
    sizes: Ids  # in bytes
    hashes: Array
    ends_document: Mask

    def __getitem__(self, which: Mask | slice) -> Pieces:
        return Pieces(self.sizes[which], self.hashes[which], self.ends_document[which])

    @cached_property
    def edges(self) -> Ids:
        """Piece i is the bytes from edges[i] to edges[i + 1]."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    def copies(self) -> Mask:
        """The pieces of whole documents, and of very long passages, that have come before."""
        stops = np.flatnonzero(self.ends_document) + 1
        starts = np.concatenate([[0], stops])[:-1]
        _, counts = np.unique(self._keys(starts, stops), return_counts=True)
        # In any natural list many entries occur once. If hardly any does, the list was copied.
        if (counts == 1).sum() > len(counts) / 10:
            are_long = self.edges[stops] - self.edges[starts] >= _COPIED_DOCUMENT
            starts, stops = starts[are_long], stops[are_long]
        documents = self._origins(starts, stops, go_on=False)
        passages = self._origins(*_runs(self.sizes, min(COPY, int(self.edges[-1]) // 4 + 1)))
        own = np.arange(len(self.sizes))
        copies: Mask = (documents != own) | (passages != own)
        # A document with any text of its own keeps its ending.
        document: Ids = np.cumsum(self.ends_document) - self.ends_document
        return copies & ~(self.ends_document & np.isin(document, document[~copies]))

    def echoes(self) -> Ids:
        """For each piece of a long passage that has come before, the piece where it first did."""
        _, which, counts = np.unique(self.hashes, return_inverse=True, return_counts=True)
        origins = self._origins(*_runs(self.sizes * (counts[which] < _STOCK_PHRASE), ECHO))
        while not np.array_equal(origins[origins], origins):  # an echo of an echo
            origins = origins[origins]
        return origins

    def _origins(self, starts: Ids, stops: Ids, *, go_on: bool = True) -> Ids:
        """For each piece, its place in the first run that is like its own. Runs are in order.

        With `go_on`, a likeness reaches past its run for as long as the pieces stay alike.
        """
        keys, own = self._keys(starts, stops), np.arange(len(self.sizes))
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        back = starts - starts[first[which]]
        starts, stops, back = (np.concatenate([[0], x[back > 0]]) for x in (starts, stops, back))
        run = np.searchsorted(starts, own, side="right") - 1  # the last one that starts by here
        unlike = np.cumsum(self.hashes != self.hashes[own - back[run]])
        is_like = unlike == unlike[starts[run]] if go_on else own < stops[run]
        origins: Ids = own - back[run] * is_like
        return origins

    def _keys(self, starts: Ids, stops: Ids) -> Array:
        """A hash of each run of pieces: a polynomial, in which their order counts."""
        count, inverse = len(self.sizes) + 1, np.uint64(pow(int(_MIXER), -1, 2**64))
        sums = np.zeros(count, np.uint64)
        np.cumsum(self.hashes * np.full(count - 1, _MIXER).cumprod(), out=sums[1:])
        keys: Array = (sums[stops] - sums[starts]) * np.full(count, inverse).cumprod()[starts]
        return keys


def cut(chunks: Iterable[bytes], size: int, stops: int, documents: int) -> Pieces:
    """The totals say how coarse the cut must be. `stops` counts line ends and full stops."""
    odds = 1 + max(stops + documents, size // 100) // _MOST_PIECES
    sizes, hashes, last_bytes, rest = [], [], [], b""
    for chunk in chunks:
        data = np.frombuffer(text := rest + chunk, np.uint8)
        ends = _ends(text, odds)
        if odds > 1 and documents < 2 * _MOST_PIECES:
            ends = np.union1d(ends, np.flatnonzero(data == 0) + 1)
        size -= len(chunk)
        if not len(ends) or (not size and ends[-1] < len(text)):
            ends = np.append(ends, len(text))
        sizes.append(np.diff(ends, prepend=0))
        checksums = [zlib.crc32(text[a:b]) for a, b in pairwise([0, *ends.tolist()])]
        hashes.append(
            np.array(checksums, np.uint64) + (sizes[-1].astype(np.uint64) << np.uint64(32))
        )
        last_bytes.append(data[ends - 1])
        rest = text[ends[-1] :]
    return Pieces(np.concatenate(sizes), np.concatenate(hashes), np.concatenate(last_bytes) == 0)


def ranges(edges: Ids, chosen: Mask) -> Ids:
    """[ranges, 2]: where each run of chosen pieces starts and stops."""
    changes = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return edges[changes].reshape(-1, 2)


def _ends(text: bytes, odds: int) -> Ids:
    """One in `odds` of the places where a line or a sentence ends. The text there decides."""
    data = np.frombuffer(padded := bytes(16) + text + b" ", np.uint8)[16:]
    ends = np.flatnonzero(_ENDS_A_PIECE[data[:-1]]) + 1
    if len(ends) < len(text) / 1000:  # it has no lines or sentences
        ends, odds = np.arange(1, len(text)), 100 * odds
    ends = ends[data[ends] & 0xC0 != 0x80]  # never inside a character
    eights = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))  # at every offset
    mixed = (eights[ends] * _MIXER + eights[ends + 8]) * _MIXER
    chosen: Ids = ends[mixed <= (2**64 - 1) // odds]
    return chosen


def _runs(weights: Ids, least: int) -> tuple[Ids, Ids]:
    """From each piece that has weight, the shortest run that weighs `least`: (starts, stops)."""
    totals = np.concatenate([[0], np.cumsum(weights)])
    stops = np.searchsorted(totals, totals[:-1] + least)
    starts = np.flatnonzero((stops < len(totals)) & (weights > 0))
    return starts, stops[starts]
