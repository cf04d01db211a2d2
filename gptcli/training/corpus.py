"""The text to train on: its documents, and which part of each is held out.

Files are read again for each pass, in chunks, so a corpus of any size takes little memory.
"""

import hashlib
import os
import random
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gptcli.checkpoint.folder import Folder
from gptcli.errors import GptError, note
from gptcli.text.reading import NotText, line_groups, read_file
from gptcli.training.workspace import is_run_folder

SMALLEST = 100  # bytes
FEWEST_LINES = 10
_HELD_OUT, _HELD_OUT_LINES = 0.1, 0.05
_MOST_HELD_OUT = 5_000_000  # bytes
_PIECE = 4096


@dataclass(frozen=True)
class Document:
    path: Path
    encoding: str | None
    size: int  # as UTF-8


class Corpus:
    """`sources` and `validation` are (path, encoding). A path may be a folder."""

    def __init__(
        self,
        sources: list[tuple[Path, str | None]],
        validation: list[tuple[Path, str | None]],
        *,
        lines: bool,
        nfc: bool,
    ) -> None:
        self.lines, self._nfc, self._digest = lines, nfc, hashlib.blake2b()
        self._line_count = 0
        self.documents = self._measure(sources)
        self.size, self.line_count = sum(each.size for each in self.documents), self._line_count
        self._validation = self._measure(validation)
        self.fingerprint = self._digest.hexdigest()[:32]
        if self.size < SMALLEST or (lines and self.line_count < FEWEST_LINES):
            has = f"{self.line_count} lines and " * lines + f"{self.size} bytes"
            needs = f"{FEWEST_LINES} lines and " * lines + f"{SMALLEST} bytes"
            raise GptError(
                f"The corpus is too small: it has {has}, and training needs at least {needs}."
            )
        share = min(_HELD_OUT_LINES if lines else _HELD_OUT, _MOST_HELD_OUT / self.size)
        self._share = 0.0 if validation else share

    def parts(self, held_out: bool) -> Iterator[Iterator[str]]:
        """The chunks of each document's training part, or of its end, which is held out."""
        if held_out and self._validation:
            return (self._chunks(each.path, each.encoding) for each in self._validation)
        return (self._part(each, held_out) for each in self.documents)

    def line_parts(self, held_out: bool) -> Iterator[list[str]]:
        """Groups of lines. One in each run of so many is held out, the same for any seed."""
        apart = held_out and bool(self._validation)
        run = min(round(1 / self._share), self.line_count) if self._share else 0
        choice, chosen, number = random.Random(0), -1, 0
        for document in self._validation if apart else self.documents:
            for group in line_groups(self._chunks(document.path, document.encoding)):
                kept = []
                for line in group:
                    if run and number % run == 0:
                        chosen = number + choice.randrange(run)
                    if apart or (number == chosen) == held_out:
                        kept.append(line)
                    number += 1
                yield kept

    def texts(self, held_out: bool = False) -> Iterator[str]:
        """One part of the corpus, in small pieces: lines, or a few thousand characters."""
        if self.lines:
            return (line for group in self.line_parts(held_out) for line in group)
        chunks = (chunk for part in self.parts(held_out) for chunk in part)
        return (c[start : start + _PIECE] for c in chunks for start in range(0, len(c), _PIECE))

    def sample(self, size: int) -> Iterator[str]:
        """About `size` bytes, from all over the training part."""
        credit = 1.0
        for text in self.texts():
            if credit >= 1:
                credit -= 1
                yield text
            credit += size / self.size

    def _part(self, document: Document, held_out: bool) -> Iterator[str]:
        left = max(int(document.size * (1 - self._share)), 1)  # bytes that training still gets
        for chunk in self._chunks(document.path, document.encoding):
            data = chunk.encode()
            cut = (
                len(chunk)
                if left >= len(data)
                else len(data[: max(left, 0)].decode(errors="ignore"))
            )
            left -= len(data)
            if text := chunk[cut:] if held_out else chunk[:cut]:
                yield text

    def _chunks(self, path: Path, encoding: str | None) -> Iterator[str]:
        chunks = read_file(path, encoding)
        return (unicodedata.normalize("NFC", chunk) for chunk in chunks) if self._nfc else chunks

    def _measure(self, sources: list[tuple[Path, str | None]]) -> list[Document]:
        documents: list[Document] = []
        for path, encoding in sources:
            if path.is_dir():
                documents += self._measure_folder(path, encoding)
            elif (document := self._measure_file(path, encoding)).size:
                documents.append(document)
            else:
                raise GptError(f"{path} is empty: there is no text in it to learn from.")
        return documents

    def _measure_folder(self, folder: Path, encoding: str | None) -> list[Document]:
        documents, skipped = [], []
        for path, reason in _walk(folder):
            try:
                if not reason and (document := self._measure_file(path, encoding)).size:
                    documents.append(document)
                    continue
            except NotText:
                reason = "not text"
            skipped.append(f"{path.relative_to(folder)} ({reason or 'empty'})")
        if skipped:
            more = f", and {len(skipped) - 8:,} more" if len(skipped) > 8 else ""
            note(f"Skipped in {folder}: {', '.join(skipped[:8])}{more}.")
        if not documents:
            raise GptError(f"{folder} holds no text files.")
        return documents

    def _measure_file(self, path: Path, encoding: str | None) -> Document:
        digest, size, lines, blank = hashlib.blake2b(), 0, 0, True
        chunks = self._chunks(path, encoding)
        for chunk in (
            ("\n".join(group) + "\n" for group in line_groups(chunks)) if self.lines else chunks
        ):
            digest.update(data := chunk.encode())
            size, lines, blank = (
                size + len(data),
                lines + chunk.count("\n"),
                blank and chunk.isspace(),
            )
        if not blank:
            self._digest.update(digest.digest())
            self._line_count += lines
        return Document(path, encoding, 0 if blank else size)


def _walk(folder: Path) -> Iterator[tuple[Path, str]]:
    """Everything under a folder in sorted order, each with the reason to skip it, if any."""
    for path in sorted(folder.iterdir(), key=lambda path: os.fsencode(path.name)):
        if path.name.startswith("."):
            yield path, "hidden"
        elif not path.is_dir():
            yield path, "" if path.is_file() else "not a file"
        elif is_run_folder(path) or Folder(path).has("model.safetensors"):
            yield path, "a model"
        elif path.is_symlink():
            yield path, "a link to a folder"
        else:
            yield from _walk(path)
