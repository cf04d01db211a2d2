"""The one reader: UTF-8 or whatever a BOM says, with any line ends turned into \\n."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import webencodings

from gptcli.errors import GptError, UsageError

_CHUNK_BYTES = 2**20


class NotText(GptError):
    """A picture, a PDF, an archive: nothing that another encoding would mend."""


def read_stream(stream: BinaryIO, name: str, encoding: str | None = None) -> Iterator[str]:
    """The text in chunks, each as soon as it arrives."""
    if webencodings.lookup(encoding := encoding or "utf-8") is None:
        raise UsageError(f"Unknown encoding {encoding!r}. Try windows-1252, latin1 or utf-16le.")
    decoder = webencodings.IncrementalDecoder(encoding, errors="strict")
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    not_text = NotText(
        f"{name} is a binary file, not plain text (a PDF, a .docx, or UTF-16 without a BOM?). "
        "Save it as UTF-8 text."
    )
    read, offset = getattr(stream, "read1", stream.read), 0
    while True:
        data = read(_CHUNK_BYTES)
        if not offset and data.startswith(b"%PDF-"):
            raise not_text
        offset += len(data)
        try:
            text = line_ends.decode(decoder.decode(data, final=not data), final=not data)
        except UnicodeDecodeError as error:
            if b"\0" in data:
                raise not_text from None
            raise GptError(
                f"{name} is not valid {error.encoding.upper()}: byte "
                f"0x{error.object[error.start]:02x} at offset "
                f"{offset - len(error.object) + error.start}. "
                "Name its encoding, as in --encoding windows-1252."
            ) from None
        if "\0" in text:
            raise not_text
        if text:
            yield text
        if not data:
            return


def read_file(path: Path, encoding: str | None = None) -> Iterator[str]:
    try:
        with path.open("rb") as stream:
            yield from read_stream(stream, str(path), encoding)
    except OSError as error:
        raise GptError(f"Cannot read {path}: {(error.strerror or str(error)).lower()}.") from None


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(read_file(path, encoding))


def read_argument(argument: str) -> str:
    """Text from the command line, which may hold stray bytes and line ends as a file does."""
    data = argument.encode("utf-8", "surrogateescape")
    return "".join(read_stream(io.BytesIO(data), "The argument"))


def line_groups(chunks: Iterable[str]) -> Iterator[list[str]]:
    """The non-blank lines of each chunk, without spaces at their ends."""
    unfinished: list[str] = []
    for chunk in chunks:
        whole, line_end, rest = chunk.rpartition("\n")
        if line_end:
            text, unfinished = "".join([*unfinished, whole]), []
            if lines := [kept for line in text.split("\n") if (kept := line.rstrip())]:
                yield lines
        unfinished.append(rest)
    if last := "".join(unfinished).rstrip():
        yield [last]
