"""Which field of a file's records is the text to learn from."""

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from gptcli.errors import GptError, note
from gptcli.text.conversations import is_conversation
from gptcli.text.records import NOT_TEXT, Record, is_missing

_SAMPLED_RECORDS, _SAMPLED_CHARACTERS = 200, 2**20
# A word between spaces, or two characters of a script that is written without them.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|(?<!\S)\W?[^\W\d_]")


class NoProse(GptError):
    """Records of numbers, names or settings."""


def texts_of(
    records: Iterator[Record], source: str, field: str | None, *, required: bool = False
) -> Iterator[tuple[Record, str]]:
    """Each record with its text. Those that have none are left out, or refused."""
    sample, size = [], 0
    for record in records:
        sample.append(record)
        size += len(str(record.fields))
        if size > _SAMPLED_CHARACTERS or len(sample) == _SAMPLED_RECORDS:
            break
    if not sample:
        return
    field = _chosen(sample, source, field)
    for record in chain(sample, records):
        if field not in record.fields:
            raise record.error(f"this record has no {field!r}, only {listed(record.fields)}")
        text = "" if is_missing(record.fields[field]) else record.fields[field]
        if not isinstance(text, str):
            raise record.error(f"its {field!r} is {str(text)[:30]}, which is not text")
        if stray := NOT_TEXT.search(text):
            raise record.error(f"its {field!r} holds \\u{ord(stray[0]):04x}, which is not text")
        if text.strip():
            yield record, text.replace("\r\n", "\n").replace("\r", "\n")
        elif required:
            raise record.error(f"its {field!r} is empty")


def _chosen(sample: Sequence[Record], source: str, asked: str | None) -> str:
    names = list(dict.fromkeys(name for record in sample for name in record.fields))
    wanted = asked or "text"
    if found := [n for n in names if n == wanted] or [
        n for n in names if n.lower() == wanted.lower()
    ]:
        return found[0]
    if asked:
        raise NoProse(f"{source} has no field {asked!r}. Its fields are {listed(names)}.")
    if is_conversation(sample[0]):
        raise GptError(
            f"{source} holds conversations, and the corpus also has plain text. Train on one kind "
            "at a time, or take one field of each record with --field."
        )
    prose = [name for name in names if _is_prose([record.fields.get(name) for record in sample])]
    if not prose and len(names) == 1 and isinstance(sample[0].fields.get(names[0]), str):
        prose = names
    if len(prose) != 1:
        raise (GptError if prose else NoProse)(
            f"{source} has no field 'text', and {'several' if prose else 'no other'} that "
            f"hold{'' if prose else 's'} prose. Its fields are {listed(names)}. "
            "Choose one with --field, or read the file as plain text with --raw."
            + " For conversations, name two of them 'question' and 'answer'."
            * bool(prose)
        )
    note(f"The text is taken from the field {prose[0]!r}.")
    return prose[0]


def _is_prose(values: Sequence[object]) -> bool:
    words = [len(_WORD.findall(x[:200])) for x in values if isinstance(x, str) and x]
    return bool(words) and statistics.fmean(words) >= 3


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:30]) + (", …" if len(shown) > 30 else "") or "none"
