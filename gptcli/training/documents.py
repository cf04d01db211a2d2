"""People's files as one stream of documents: plain text, records, folders and pipes."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from gptcli.checkpoint.folder import Folder
from gptcli.text.lines import blocks, whole_lines
from gptcli.text.reading import read_file, read_stream
from gptcli.text.records import read_records, record_kind
from gptcli.text.tokenizer import END_OF_TEXT
from gptcli.training.fields import texts_of
from gptcli.training.workspace import is_run_folder

END = "\0"  # of a document. No text holds it.
_SEPARATOR = re.compile(rf"^[ \t]*{re.escape(END_OF_TEXT)}[ \t]*$\n?", re.MULTILINE)
_EMPTY_DOCUMENTS = re.compile(f"{END}[\n{END}]+")
_GUTENBERG = re.compile(
    r"^ ?\*{3} ?(START|END) OF TH(?:E|IS) PROJECT GUTENBERG.*\n?", re.MULTILINE | re.IGNORECASE
)
_MOST_OUTSIDE = 40_000  # characters; more is not the licence, but text that was joined to a book
_JSON_LINE = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')


@dataclass
class Reader:
    encoding: str | None = None
    field: str | None = None
    raw: bool = False
    lines: bool = False  # each is a document
    nfc: bool = False
    left_out: int = 0  # characters of Project Gutenberg's front matter and licence, so far

    def read(self, path: Path) -> Iterator[str]:
        """One file's text, with END between its documents."""
        name = name_of(path)
        if name == "stdin":
            chunks = read_stream(sys.stdin.buffer, name, self.encoding)
        else:
            chunks = read_file(path, self.encoding)
        kind = record_kind(path) if self.field or not self.raw else None
        if not (self.raw or kind or path.is_file()):  # a pipe has no name to go by
            chunks = chain([start := next(chunks := blocks(chunks), "")], chunks)
            kind = "json" if _JSON_LINE.match(start) else "table" if self.field else None
        if kind:
            chunks = _joined(texts_of(read_records(chunks, name, kind), name, self.field))
        elif self.raw:
            chunks = blocks(chunks)
        else:
            chunks = _parted(self._inside_gutenberg(blocks(chunks)))
        if self.nfc:
            chunks = (unicodedata.normalize("NFC", chunk) for chunk in chunks)
        return _as_lines(chunks, name) if self.lines else chunks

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


def walk(folder: Path) -> Iterator[tuple[Path, str]]:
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
            yield from walk(path)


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


def _as_lines(chunks: Iterable[str], name: str) -> Iterator[str]:
    for _, lines in whole_lines((chunk.replace(END, "\n") for chunk in chunks), name):
        yield "".join(line + END for line in map(str.rstrip, lines) if line)
