"""The corpus as token ids on disk, and the rows that each step draws from it."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain
from typing import IO

import numpy as np

from gptcli.arrays import Ids
from gptcli.running.scoring import windows
from gptcli.text.bulk import BulkEncoder
from gptcli.text.tokenizer import Tokenizer
from gptcli.training.corpus import Corpus
from gptcli.training.documents import END

_KEPT = 2**21  # numbers; a column shorter than this is read only once
_FEW_DOCUMENTS = 30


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
        if self.count < _KEPT:
            return self._whole[start : start + count]
        return self._read(start, min(count, self.count - start))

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
        chunks: Iterator[str] | None = None,
    ) -> None:
        """`chunks` stand in for that part's own text."""
        self._ids = _Column(scratch(), "H" if tokenizer.vocab_size <= 2**16 else "I")
        self._starts = _Column(scratch(), "q") if corpus.lines else None
        self._end_id, self._unknown_id = (
            end_id,
            None if tokenizer.byte_level else tokenizer.unknown_id,
        )
        # With few beginnings to learn from, an empty prompt comes to mean "start a line".
        line_end = tokenizer.backend.encode("\n", add_special_tokens=False).ids
        self._as_beginning = line_end if corpus.documents < _FEW_DOCUMENTS else []
        self.size = self.longest = self.unknown = 0  # in bytes; in tokens, of a line; in tokens
        self._last_end = 0
        self._write(chunks or corpus.chunks(held_out), tokenizer)
        if not corpus.lines:  # the text may stop in the middle of a document
            self._ids.count -= 1
        self.tokens = max(self._ids.count - 1, 0)  # that are predicted
        self.distinct_tokens = self.tokens * corpus.distinct_share
        self.lines = self._starts.count - 1 if self._starts else 0

    @property
    def tokens_a_byte(self) -> float:
        return self.tokens / self.size

    def draw(self, first: int, count: int, length: int, seed: int) -> list[Ids]:
        """Rows `first` onwards of an endless order in which each pass sees everything once.

        A row is `length` + 1 tokens, or one line. Its number alone decides what it is,
        so a resumed run needs no record of what was drawn.
        """
        total = self.lines or max(self.tokens // length - 1, 1)
        rows = []
        for number in range(first, first + count):
            index, nudge = shuffled(number, total, seed)
            if self._starts:
                line = self.line(index)
                start = int(nudge * max(len(line) - length, 0))  # a part of a long line
                rows.append(line[start : start + length + 1])
                continue
            spare = self.tokens - total * length + 1  # each pass cuts its windows at new places
            row = self._ids.read(index * length + int(nudge * spare), length + 1).copy()
            if [row[0]] == self._as_beginning:
                row[0] = self._end_id
            rows.append(row)
        return rows

    def spread(self, tokens: float, length: int) -> list[Ids]:
        """All of it in consecutive windows; or, if it has more than `tokens`, an even sample."""
        chosen = evenly(self.lines or math.ceil(self.tokens / length), tokens / self.tokens)
        if self._starts:
            return [row for index in chosen for row in windows(self.line(index), length)]
        return [self._ids.read(index * length, length + 1) for index in chosen]

    def line_lengths(self, first: int, count: int) -> Ids:
        """In tokens that are predicted."""
        assert self._starts
        return np.diff(self._starts.read(first, count + 1))

    def line(self, index: int) -> Ids:
        """With the end-of-text tokens on both sides."""
        assert self._starts
        start, end = self._starts.read(index, 2).tolist()
        return self._ids.read(start, end - start + 1)

    def _write(self, chunks: Iterator[str], tokenizer: Tokenizer) -> None:
        encoder = BulkEncoder(tokenizer, lambda ids: array(self._ids.code, ids).tobytes())
        rest = ""

        def to_its_end() -> Iterator[str]:
            """The document that `rest` starts, however many chunks it takes."""
            nonlocal rest
            for chunk in chain([rest], chunks):
                text, end, rest = chunk.partition(END)
                yield text
                if end:
                    return

        self._end_documents([b""])
        while rest := rest or next(chunks, ""):
            *whole, rest = rest.split(END)
            if whole:
                documents = encoder.encode_documents(list(map(self._measured, whole)))
                self._end_documents(list(map(b"".join, documents)))
            if rest:
                for forms in encoder.encode(map(self._measured, to_its_end())):
                    self._write_ids(b"".join(forms))
                self._end_documents([b""])
        self.size -= 1 if self._starts else 2  # the first end, and the last unless it is a line's

    def _measured(self, text: str) -> str:
        self.size += len(text.encode())
        return text

    def _end_documents(self, rows: Sequence[bytes]) -> None:
        """Write each row's ids and an end-of-text token, which counts as one byte of text."""
        end = array(self._ids.code, [self._end_id]).tobytes()
        if self._starts:
            lengths = (len(row) // len(end) + 1 for row in rows)
            ends = list(accumulate(lengths, initial=self._ids.count - 1))[1:]
            self.longest = max(self.longest, int(np.diff(ends, prepend=self._last_end).max()))
            self._starts.extend(ends)
            self._last_end = ends[-1]
        self._write_ids(end.join(rows) + end)
        self.size += len(rows)

    def _write_ids(self, data: bytes) -> None:
        self._ids.write(data)
        if self._unknown_id is not None:
            self.unknown += int((np.frombuffer(data, self._ids.code) == self._unknown_id).sum())


def evenly(total: int, share: float) -> list[int]:
    """That share of the indices below `total`, from all over them."""
    count = math.ceil(total * min(share, 1))
    return [i * total // count for i in range(count)]


def shuffled(number: int, total: int, seed: int) -> tuple[int, float]:
    """Which of `total` rows comes at this place, and a random fraction for the whole pass."""
    stride, shift, nudge = _shuffle(seed, number // total, total)
    return (number * stride + shift) % total, nudge


@lru_cache(maxsize=8)
def _shuffle(seed: int, epoch: int, total: int) -> tuple[int, int, float]:
    """A shuffle that takes no memory: a stride with no factor in common visits each index once."""
    random = np.random.default_rng([seed, epoch, total])
    stride = int(total * random.uniform(0.2, 0.8))
    while math.gcd(stride, total) != 1:
        stride += 1
    return stride, int(random.integers(total)), random.random()
