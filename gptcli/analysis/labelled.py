"""Records that have a text and a label, checked before any model runs."""

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from gptcli.errors import note
from gptcli.text.lines import blocks, excerpt
from gptcli.text.records import Record, is_missing, read_records, record_kind
from gptcli.training.documents import Reader, name_of
from gptcli.training.fields import listed, texts_of

_LONGEST_LABEL = 200  # characters


def records_in(path: Path, encoding: str | None) -> Iterator[Record]:
    """The file's name says what kind of records these are; failing that, their start does."""
    chunks = blocks(Reader(encoding, raw=True).open(path)[0])
    chunks = chain([start := next(chunks, "")], chunks)
    kind = record_kind(path) or ("json" if start.lstrip().startswith(("{", "[")) else "table")
    return read_records(chunks, name_of(path), kind)


def labelled(
    records: Iterable[Record], source: str, field: str | None, label: str
) -> Iterator[tuple[Record, str, str]]:
    """Each record with its text and its label. A text counts once, or it could be both learned
    and held out."""
    seen: set[bytes] = set()
    repeats, first_repeat = 0, 0
    for record, text in texts_of(iter(records), source, field, required=True):
        name, text = _label_of(record, label), text.strip()
        if (digest := hashlib.blake2b(text.encode(), digest_size=8).digest()) in seen:
            repeats, first_repeat = repeats + 1, first_repeat or record.line
            continue
        seen.add(digest)
        yield record, text, name
    if repeats:
        note(
            f"Left out {repeats:,} of the records, which repeat an earlier text. "
            f"The first is in line {first_repeat:,}."
        )


def _label_of(record: Record, field: str) -> str:
    """As text, so that 1, 1.0 and "1" are one label."""
    names = [name for name in record.fields if name.strip().lower() == field.lower()]
    if not names:
        raise record.error(
            f"this record has no {field!r}, only {listed(record.fields)}. "
            "Name the labels' field with --label"
        )
    value = record.fields[field if field in names else names[0]]
    if is_missing(value) or not str(value).strip():
        raise record.error(f"its {field!r} is empty")
    if isinstance(value, list | dict) or len(str(value)) > _LONGEST_LABEL:
        raise record.error(f"its {field!r} is {excerpt(str(value))}, which is not one short label")
    if isinstance(value, bool):
        return str(value).lower()
    is_whole = isinstance(value, float) and value.is_integer()
    return unicodedata.normalize("NFC", str(int(value) if is_whole else value)).strip()
