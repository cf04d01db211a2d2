"""People's files as one stream of documents: plain text, records, folders and pipes."""

import dataclasses
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from gptcli.errors import GptError
from gptcli.text.conversations import Example, example_of, is_conversation
from gptcli.text.lines import bad_line, blocks, excerpt, whole_lines
from gptcli.text.reading import NotText, read_file, read_stream
from gptcli.text.records import JSON_START, Record, read_records, record_kind
from gptcli.text.tokenizer import END_OF_TEXT
from gptcli.training.fields import texts_of
from gptcli.training.folders import note_skipped, walk

END = "\0"  # of a document. No text holds it.
_SEPARATOR = re.compile(rf"^[ \t]*{re.escape(END_OF_TEXT)}[ \t]*$\n?", re.MULTILINE)
_EMPTY_DOCUMENTS = re.compile(f"{END}[\n{END}]+")
_GUTENBERG = re.compile(
    r"^ ?\*{3} ?(START|END) OF TH(?:E|IS) PROJECT GUTENBERG.*\n?", re.MULTILINE | re.IGNORECASE
)
_MOST_OUTSIDE = 40_000  # characters; more is not the licence, but text that was joined to a book
_FIRST_RECORDS = 10  # so that a bad one among them is named, and does not decide what a file is
_ABOUT_DATA = re.compile("readme|licen[cs]e|dataset_info", re.IGNORECASE)

Opened = tuple[Iterator[str], Iterator[Record] | None]  # the records, if it has them


@dataclass
class Reader:
    encoding: str | None = None
    field: str | None = None
    raw: bool = False
    lines: bool = False  # each is a document
    nfc: bool = False
    mark: str = ""  # that every line must hold, with an answer after it
    left_out: int = 0  # characters of Project Gutenberg's front matter and licence, so far

    _opened: dict[Path, Opened] = dataclasses.field(default_factory=dict)

    def holds_conversations(self, path: Path) -> bool:
        """By the first records of a file, or of any of a folder's first such files."""
        if self.raw or self.field:
            return False
        if path.is_dir():
            files = (file for file, reason in walk(path) if not reason and record_kind(file))
            return any(map(self.holds_conversations, islice(files, 20)))
        if path.is_file() and not record_kind(path):
            return False
        try:
            chunks, records = self.open(path)
            first = list(islice(records or [], _FIRST_RECORDS))
        except NotText:
            if not path.is_file():
                raise
            return False  # reading it will say so, or a folder will skip it
        if not path.is_file():  # a pipe can be read only once
            self._opened[path] = chunks, records and chain(first, records)
        return any(map(is_conversation, first))

    def conversations(self, path: Path) -> Iterator[Example]:
        if not path.is_dir():
            if (records := self.open(path)[1]) is None:
                raise GptError(
                    f"{name_of(path)} is plain text, and the corpus has conversations. "
                    "Use one kind at a time."
                )
            yield from map(example_of, records)
            return
        skipped, surplus = [], 0  # of conversations over other files, in bytes
        for file, reason in walk(path):
            if not reason and self.holds_conversations(file):
                surplus += file.stat().st_size
                yield from self.conversations(file)
                continue
            surplus -= 0 if reason or _ABOUT_DATA.match(file.name) else file.stat().st_size
            skipped.append(f"{file.relative_to(path)} ({reason or 'no conversations'})")
        if surplus < 0:
            raise GptError(f"{path} holds both texts and conversations. Use one kind at a time.")
        note_skipped(path, skipped)

    def open(self, path: Path) -> Opened:
        if path in self._opened:
            return self._opened.pop(path)
        name = name_of(path)
        if name == "stdin":
            chunks = read_stream(sys.stdin.buffer, name, self.encoding)
        else:
            chunks = read_file(path, self.encoding)
        kind = record_kind(path) if self.field or not self.raw else None
        if not (self.raw or kind or path.is_file()):  # a pipe has no name to go by
            chunks = chain([start := next(chunks := blocks(chunks), "")], chunks)
            kind = "json" if JSON_START.match(start) else "table" if self.field else None
        return chunks, read_records(chunks, name, kind) if kind else None

    def read(self, path: Path) -> Iterator[str]:
        """One file's text, with END between its documents."""
        name, (chunks, records) = name_of(path), self.open(path)
        if records:
            chunks = _joined(self._texts(records, name))
        elif self.raw:
            chunks = blocks(chunks)
        else:
            chunks = _parted(self._inside_gutenberg(blocks(chunks)))
        if self.nfc:
            chunks = (unicodedata.normalize("NFC", chunk) for chunk in chunks)
        return self._as_lines(chunks, name) if self.lines else chunks

    def _texts(self, records: Iterator[Record], name: str) -> Iterator[str]:
        for record, text in texts_of(records, name, self.field):
            for line in text.split("\n") if self.mark else ():
                self._require_answer(line, name, record.line)
            yield text

    def _as_lines(self, chunks: Iterable[str], name: str) -> Iterator[str]:
        for first, lines in whole_lines((chunk.replace(END, "\n") for chunk in chunks), name):
            for number, line in enumerate(lines if self.mark else (), first):
                self._require_answer(line, name, number)
            yield "".join(line + END for line in map(str.rstrip, lines) if line)

    def _require_answer(self, line: str, name: str, number: int) -> None:
        line = unicodedata.normalize("NFC", line) if self.nfc else line
        _, found, answer = line.partition(self.mark)
        if line.strip() and not answer.strip():
            lack = f"nothing after {self.mark!r}" if found else f"no {self.mark!r}"
            raise bad_line(name, number, f"{excerpt(line)!r} has {lack}, so it has no answer")

    def _inside_gutenberg(self, chunks: Iterable[str]) -> Iterator[str]:
        """Without what lies before a book's START line and after its END line."""
        outside: str | None = ""  # held back until it is known what it is; None inside a book
        has_ended = False
        for chunk in chunks:
            parts = _GUTENBERG.split(chunk) if "***" in chunk else [chunk]
            for text, mark in zip(parts[::2], [*parts[1::2], ""], strict=True):
                if outside is None or len(text := outside + text) > _MOST_OUTSIDE:
                    yield text
                    outside = None
                else:
                    outside = text
                if mark.upper() == "START":
                    self.left_out += len(outside or "")
                    outside = None
                elif mark:
                    yield (outside or "") + END
                    outside, has_ended = "", True
        if has_ended:
            self.left_out += len(outside or "")
        elif outside:
            yield outside


def name_of(path: Path) -> str:
    return "stdin" if str(path) == "-" else str(path)


def _parted(chunks: Iterable[str]) -> Iterator[str]:
    """A line that holds only the end-of-text spelling ends a document."""
    at_start = END  # what to strip from the start of a chunk
    for chunk in chunks:
        if END_OF_TEXT in chunk:
            chunk = _EMPTY_DOCUMENTS.sub(END, _SEPARATOR.sub(END, chunk))
        if chunk := chunk.lstrip(at_start):
            yield chunk
            at_start = f"\n{END}" if chunk.endswith(END) else ""


def _joined(documents: Iterable[str]) -> Iterator[str]:
    group, size = [], 0
    for document in documents:
        group += [document, END]
        if (size := size + len(document)) > 2**18:
            yield "".join(group)
            group, size = [], 0
    yield "".join(group)
