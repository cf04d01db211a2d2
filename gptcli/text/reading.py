"""The one reader: UTF-8 or whatever a BOM says, with any line ends turned into \\n."""

import codecs
import io
import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from gptcli.errors import GptError, UsageError

COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}  # a suffix → its module
_CHUNK_BYTES = 2**20


class NotText(GptError):
    """A picture, a PDF, an archive: nothing that another encoding would mend."""


def read_stream(stream: BinaryIO, name: str, encoding: str | None = None) -> Iterator[str]:
    """The text in chunks, each as soon as it arrives."""
    codec, chunks = _encoding(encoding or "utf-8"), _chunks(stream)
    if codec.name.startswith("utf-32"):  # its BOM would be taken for UTF-16's
        decoder = codec.codec_info.incrementaldecoder()
    else:
        decoder = webencodings.IncrementalDecoder(codec, errors="strict")
    if encoding and not codec.name.startswith("utf"):
        chunks = _unless_utf8(chunks, name, encoding)
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    not_text = NotText(
        f"{name} is a binary file, not plain text (a PDF, a .docx, a .zip, or UTF-16 without "
        "a BOM?). Save it as UTF-8 text."
    )
    line, line_so_far, offset = 1, "", 0
    for data in chunks:
        if not offset and data.startswith(b"%PDF-"):
            raise not_text
        offset += len(data)
        try:
            text = line_ends.decode(decoder.decode(data, final=not data), final=not data)
        except UnicodeDecodeError as error:
            if b"\0" in data:
                raise not_text from None
            before = error.object[: error.start].decode(codec.codec_info.name, "replace")
            before = line_ends.decode(before, final=True)
            after = error.object[error.start : error.start + 12].splitlines()[0]
            shown = (line_so_far + before).rpartition("\n")[2][-40:] + repr(after)[2:-1]
            line += before.count("\n")
            offset += error.start - len(error.object)
            raise GptError(
                f"{name} is not valid {encoding or 'UTF-8'} in line {line:,}, at offset {offset}: "
                f'"{shown}". '
                "Save the file as UTF-8, or name the encoding that it is in with --encoding."
            ) from None
        if "\0" in text:
            raise not_text
        if text:
            line, line_so_far = line + text.count("\n"), (line_so_far + text[-40:])[-40:]
            yield text


def read_file(path: Path, encoding: str | None = None) -> Iterator[str]:
    """A compressed file is read as the file inside."""
    module = import_module(COMPRESSION.get(path.suffix.lower(), "io"))
    try:
        with module.open(path, "rb") as stream:
            yield from read_stream(stream, str(path), encoding)
    except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise GptError(f"Cannot read {path}: {cause.lower()}.") from None


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(read_file(path, encoding))


def read_argument(argument: str) -> str:
    """Text from the command line, which may hold stray bytes and line ends as a file does."""
    data = argument.encode("utf-8", "surrogateescape")
    return "".join(read_stream(io.BytesIO(data), "The argument"))


def uncompressed(path: Path) -> Path:
    """The name of the file inside: data.csv for data.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSION else path


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    """The last one is empty."""
    read = getattr(stream, "read1", stream.read)
    while data := read(_CHUNK_BYTES):
        yield data
    yield b""


def _encoding(name: str) -> Any:
    """By Python's names and the web's. As on the web, Latin-1 has Windows's quotation marks."""
    with suppress(LookupError, ValueError):
        "a".encode(name)  # refuses codecs such as base64
        codec = codecs.lookup(name)
        on_the_web = webencodings.lookup(codec.name.removesuffix("-sig"))
        is_kept = on_the_web and on_the_web.name != "replacement"  # a few are banned there
        return on_the_web if is_kept else webencodings.Encoding(codec.name, codec)
    if (on_the_web := webencodings.lookup(name)) is None:
        raise UsageError(f"There is no encoding {name!r}. Use its name in Python or on the web.")
    return on_the_web


def _unless_utf8(chunks: Iterator[bytes], name: str, encoding: str) -> Iterator[bytes]:
    """Text in another encoding is hardly ever valid UTF-8, but most would accept and garble it."""
    as_utf8 = codecs.getincrementaldecoder("utf-8")()
    for data in chunks:
        try:
            letters = as_utf8.decode(data)
        except UnicodeDecodeError:
            letters = "\ufeff"
        if letters.startswith("\ufeff"):  # it is not UTF-8, or says that it is
            yield from chain([data], chunks)
        elif letters.isascii():
            yield data
        else:
            raise GptError(
                f"{name} is valid UTF-8, and --encoding {encoding} would garble it. Leave that "
                "out; if your files are in several encodings, save them all as UTF-8."
            )
