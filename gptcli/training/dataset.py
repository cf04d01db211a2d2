"""The corpus as token ids on disk, and the rows that each step draws from it."""

import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain
from typing import IO

import numpy as np

from gptcli.model.arrays import Ids
from gptcli.model.scoring import windows
from gptcli.text.bulk import BulkEncoder
from gptcli.text.tokenizer import Tokenizer
from gptcli.training.corpus import Corpus

_KEPT = 2**21  # numbers; a column shorter than this is read only once


class _Column:
    """Whole numbers in a scratch file. They are read, not mapped, so they never count as memory."""

    def __init__(self, file: IO[bytes], code: str) -> None:
        self._file, self.code, self._type, self.count = file, code, np.dtype(code), 0

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.count += len(data) // self._type.itemsize

    def extend(self, numbers: Iterable[int]) -> None:
        self.write(array(self.code, numbers).tobytes())

    def read(self, start: int, count: int) -> Ids:
        """Once all is written."""
        return (
            self._whole[start : start + count] if self.count < _KEPT else self._read(start, count)
        )

    @cached_property
    def _whole(self) -> Ids:
        return self._read(0, self.count)

    def _read(self, start: int, count: int) -> Ids:
        self._file.seek(start * self._type.itemsize)
        return np.frombuffer(self._file.read(count * self._type.itemsize), self._type)


class Dataset:
    """One part of the corpus. Each document, or each line, starts after an end-of-text token."""

    def __init__(
        self,
        corpus: Corpus,
        held_out: bool,
        tokenizer: Tokenizer,
        end_id: int,
        scratch: Callable[[], IO[bytes]],
    ) -> None:
        self._ids = _Column(scratch(), "H" if tokenizer.vocab_size <= 2**16 else "I")
        self._starts = _Column(scratch(), "q") if corpus.lines else None
        self._end_id, self._line_end = (
            end_id,
            tokenizer.backend.encode("\n", add_special_tokens=False).ids,
        )
        self.size = self.longest = 0  # in bytes; in tokens, of a line
        if self._starts:
            self._write_lines(corpus.line_parts(held_out), tokenizer, self._starts)
        else:
            self._write_documents(corpus.parts(held_out), tokenizer)
        self.tokens = max(self._ids.count - 1, 0)  # that are predicted
        self.lines = self._starts.count - 1 if self._starts else 0

    def draw(self, first: int, count: int, length: int, seed: int) -> list[Ids]:
        """Rows `first` onwards of an endless order in which each pass sees everything once.

        A row is `length` + 1 tokens, or one line. Its number alone decides what it is,
        so a resumed run needs no record of what was drawn.
        """
        total = self.lines or max(self.tokens // length - 1, 1)
        rows = []
        for number in range(first, first + count):
            stride, shift, nudge = _shuffle(seed, number // total, total)
            index = (number * stride + shift) % total
            if self._starts:
                line = self._line(index)
                start = int(
                    nudge * max(len(line) - length, 0)
                )  # a long line gives a part of itself
                rows.append(line[start : start + length + 1])
                continue
            spare = self.tokens - total * length + 1  # each pass cuts its windows at new places
            row = self._ids.read(index * length + int(nudge * spare), length + 1).copy()
            if [row[0]] == self._line_end:
                row[0] = self._end_id  # so that an empty prompt comes to mean "start a line"
            rows.append(row)
        return rows

    def spread(self, tokens: float, length: int) -> list[Ids]:
        """All of it in consecutive windows; or, if it has more than `tokens`, an even sample."""
        total = self.lines or math.ceil(self.tokens / length)
        count = math.ceil(total * min(tokens / self.tokens, 1))
        chosen = (i * total // count for i in range(count))
        if self._starts:
            return [row for index in chosen for row in windows(self._line(index), length)]
        return [self._ids.read(index * length, length + 1) for index in chosen]

    def _line(self, index: int) -> Ids:
        assert self._starts
        start, end = self._starts.read(index, 2).tolist()
        return self._ids.read(start, end - start + 1)

    def _write_documents(self, parts: Iterable[Iterable[str]], tokenizer: Tokenizer) -> None:
        def measured(chunk: str) -> str:
            self.size += len(chunk.encode())
            return chunk

        encoder = BulkEncoder(tokenizer, lambda ids: array(self._ids.code, ids).tobytes())
        for chunks in map(iter, parts):
            if first := next(chunks, ""):
                self._ids.extend([self._end_id])
                for pieces in encoder.encode(map(measured, chain([first], chunks))):
                    self._ids.write(b"".join(pieces))

    def _write_lines(
        self, groups: Iterable[Sequence[str]], tokenizer: Tokenizer, starts: _Column
    ) -> None:
        starts.extend([0])
        self._ids.extend([self._end_id])
        for group in groups:
            for first in range(0, len(group), 8192):
                lines = group[first : first + 8192]
                rows = [[*ids, self._end_id] for ids in tokenizer.encode_bare(lines)]
                starts.extend(self._ids.count - 1 + end for end in accumulate(map(len, rows)))
                self._ids.extend(chain.from_iterable(rows))
                self.size += len("\n".join(lines).encode()) + 1
                self.longest = max(self.longest, *map(len, rows))


@lru_cache(maxsize=8)
def _shuffle(seed: int, epoch: int, total: int) -> tuple[int, int, float]:
    """A shuffle that takes no memory: a stride with no factor in common visits each index once."""
    random = np.random.default_rng([seed, epoch, total])
    stride = int(total * random.uniform(0.2, 0.8))
    while math.gcd(stride, total) != 1:
        stride += 1
    return stride, int(random.integers(total)), random.random()
