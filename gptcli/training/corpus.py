"""The text to train on, and the part of it that is held out.

It is read once into a scratch file, as UTF-8 with END after each document, so a corpus of any
size takes little memory. Its two parts are ranges of that file.
"""

import codecs
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from gptcli.arrays import Ids
from gptcli.errors import GptError, note
from gptcli.limits import format_bytes
from gptcli.text.reading import NotText
from gptcli.training import repeats
from gptcli.training.documents import END, Reader, name_of
from gptcli.training.fields import NoProse
from gptcli.training.folders import note_skipped, walk
from gptcli.training.holdout import divide, held_out_edges

SMALLEST = 100  # bytes
FEWEST_LINES = 10
_HELD_OUT, _HELD_OUT_LINES = 0.1, 0.05
_LEAST_DISTINCT = 1000  # bytes; a corpus that says no more than this is left as it is
_MOST_UNITS = 2**19  # documents are held out in groups, if there are more
_CHUNK, _SAMPLE_PIECE = 2**20, 4096
_END = END.encode()


class Corpus:
    """`size` counts each passage once. `is_held_out_new` is False if there is no new text."""

    def __init__(
        self, sources: Sequence[Path], validation: Path | None, reader: Reader, scratch: IO[bytes]
    ) -> None:
        self._file, self._reader, self.lines = scratch, reader, reader.lines
        self.has_short_documents = reader.lines
        self._digest, self._stops, self.documents = hashlib.blake2b(), 0, 0
        for source in sources:
            self._add(source)
        self.size, documents = scratch.tell(), self.documents
        self._require_enough()
        if validation:
            self._add(validation)
        self.fingerprint = self._digest.hexdigest()[:32]
        if reader.left_out:
            note(
                f"Left out {reader.left_out:,} characters that lie outside Project Gutenberg's "
                "START and END lines. --raw keeps them."
            )
        total = scratch.tell()
        pieces = repeats.cut(self._bytes([(0, total)]), total, self._stops, self.documents)
        self.documents = documents
        self._divide(self._without_copies(pieces), bool(validation))

    def chunks(self, held_out: bool) -> Iterator[str]:
        """One part of the corpus, with END after each document."""
        ranges = self._held_out if held_out else self._training
        return codecs.iterdecode(self._bytes(ranges.tolist()), "utf-8")

    def texts(self, held_out: bool = False) -> Iterator[str]:
        """The same in small pieces, none of which crosses from one document into the next."""
        documents = (text for chunk in self.chunks(held_out) for text in chunk.split(END))
        for text in documents:
            yield from (text[at : at + _SAMPLE_PIECE] for at in range(0, len(text), _SAMPLE_PIECE))

    def glimpse(self) -> str:
        """A few hundred kilobytes from all over the corpus, without reading the rest."""
        starts = range(0, self.size, max(self.size // 100, _SAMPLE_PIECE))
        return b"".join(self._read(at, _SAMPLE_PIECE) for at in starts).decode(errors="ignore")

    def sample(self, size: int) -> list[str]:
        """About `size` bytes, from all over the training part."""
        every = max(self.size / self.distinct_share / size, 1)
        return [text for number, text in enumerate(self.texts()) if number % every < 1]

    def _add(self, path: Path) -> None:
        if not path.is_dir():
            if not self._add_file(path):
                raise GptError(f"{name_of(path)} is empty: there is no text in it to learn from.")
            return
        skipped, unfit, start = [], None, self._file.tell()
        for file, reason in walk(path):
            try:
                if not reason and self._add_file(file):
                    continue
            except NotText:
                reason = "not text"
            except NoProse as error:
                reason, unfit = "no field of prose", error
            skipped.append(f"{file.relative_to(path)} ({reason or 'empty'})")
        note_skipped(path, skipped)
        if self._file.tell() == start:
            raise unfit or GptError(f"{path} holds no text files.")

    def _add_file(self, path: Path) -> bool:
        """Whether it held any text. If not, or if it fails, it leaves nothing in the corpus."""
        start, digest, data = self._file.tell(), hashlib.blake2b(), b""
        documents, stops, is_blank, is_whole = 0, 0, True, False
        try:
            for text in filter(None, self._reader.read(path)):
                self._file.write(data := text.encode())
                digest.update(data.replace(_END, b"\n"))
                documents += data.count(_END)
                stops += data.count(b"\n") + data.count(b".")
                is_blank = is_blank and text.replace(END, " ").isspace()
            is_whole = not is_blank
        finally:
            if not is_whole:
                self._file.truncate(self._file.seek(start))
        if is_whole:
            documents += self._file.write(b"" if data.endswith(_END) else _END)
            self._digest.update(digest.digest())
            self.documents += documents
            self._stops += stops
        return is_whole

    def _require_enough(self) -> None:
        size = self.size - (not self.lines)
        if size < SMALLEST or (self.lines and self.documents < FEWEST_LINES):
            has = f"{self.documents} lines and " * self.lines + f"{size} bytes"
            needs = f"{FEWEST_LINES} lines and " * self.lines + f"{SMALLEST} bytes"
            raise GptError(
                f"The corpus is too small: it has {has}, and training needs at least {needs}."
            )

    def _without_copies(self, pieces: repeats.Pieces) -> repeats.Pieces:
        """Take them out of the file, so that three copies of a text train as one does."""
        copies = np.zeros(len(pieces.sizes), bool)
        own = np.searchsorted(pieces.edges, self.size)  # what follows is from --val
        copies[:own] = pieces[:own].copies()
        dropped = int(pieces.sizes[copies].sum())
        self.is_held_out_new = self.size - dropped >= min(_LEAST_DISTINCT, self.size / 2)
        if not (dropped and self.is_held_out_new):
            return pieces
        note(
            f"{dropped / self.size:.1%} of the corpus ({format_bytes(dropped)}) is copies of "
            "earlier documents or passages, and is read only once."
        )
        written = 0
        for data in self._bytes(repeats.ranges(pieces.edges, ~copies).tolist()):
            self._file.seek(written)  # never past what has been read
            written += self._file.write(data)
        self._file.truncate(written)
        self.size -= dropped
        self.documents -= int(pieces.ends_document[copies].sum())
        return pieces[~copies]

    def _divide(self, pieces: repeats.Pieces, has_validation: bool) -> None:
        if has_validation:
            held = np.array([self.size, pieces.edges[-1]])
        else:
            share = _HELD_OUT_LINES if self.lines else _HELD_OUT
            held = held_out_edges(self._document_ends(), share, self.lines, self._read)
        parts = divide(pieces, held, pieces.echoes())
        if has_validation:
            _check_validation(np.diff(parts.held_out).sum() / np.diff(held).sum())
        self.is_held_out_new = has_validation or (self.is_held_out_new and len(parts.held_out) > 0)
        if not self.is_held_out_new:
            parts = divide(pieces, held, np.arange(len(pieces.sizes)))
            note(
                "The corpus is one short text over and over, so what is held out is trained on "
                "too. The figure will say nothing about new text."
            )
        self._training, self._held_out, self.distinct_share = parts
        self.size = round(self.size * self.distinct_share)
        self.division = hashlib.blake2b(self._held_out.tobytes()).hexdigest()[:16]

    def _document_ends(self) -> Ids:
        every, ends, offset = 1 + self.documents // _MOST_UNITS, [], 0
        for data in self._bytes([(0, self.size)]):
            found = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
            ends.append(found[::every] + offset + 1)
            offset += len(data)
        return np.union1d(np.concatenate(ends), [self.size])

    def _read(self, start: int, count: int) -> bytes:
        self._file.seek(start)
        return self._file.read(count)

    def _bytes(self, ranges: Iterable[Sequence[int]]) -> Iterator[bytes]:
        """In chunks of about a megabyte, however short the ranges are."""
        chunk = bytearray()
        for start, stop in ranges:
            for at in range(start, stop, _CHUNK):
                chunk += self._read(at, min(_CHUNK, stop - at))
                if len(chunk) >= _CHUNK:
                    yield bytes(chunk)
                    chunk.clear()
        if chunk:
            yield bytes(chunk)


def _check_validation(new_share: float) -> None:
    if new_share < 0.1:
        raise GptError("The text after --val is also in the corpus, so it can measure nothing.")
    if new_share < 1:
        note(f"{1 - new_share:.1%} of the --val text repeats the corpus, and is not scored.")
