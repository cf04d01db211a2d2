"""A corpus of any size as short texts that know their lines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gptcli.errors import GptError
from gptcli.text.lines import Line, whole_lines
from gptcli.text.reading import NotText
from gptcli.text.tokenizer import END_OF_TEXT
from gptcli.training.documents import Reader, name_of
from gptcli.training.fields import NoProse, texts_of
from gptcli.training.folders import note_skipped, walk

_ENOUGH = 400  # characters; a passage ends with the line that takes it past so many


@dataclass(frozen=True)
class Passage:
    text: Line
    spans_lines: bool = False  # its line ends are the file's own, and not those inside a record


def placed(text: str, source: str, number: int) -> Line:
    line = Line(text)
    line.source, line.number = source, number
    return line


def passages(path: Path, reader: Reader) -> Iterator[Passage]:
    """Each record's text, or a few lines at a time. A folder is read as `gpt train` reads it."""
    if not path.is_dir():
        yield from _of_file(path, reader)
        return
    skipped = []
    for file, reason in walk(path):
        try:
            yield from () if reason else _of_file(file, reader)
        except NotText:
            reason = "not text"
        except NoProse:
            reason = "no field of prose"
        skipped += [f"{file.relative_to(path)} ({reason})"] * bool(reason)
    note_skipped(path, skipped)


def _of_file(path: Path, reader: Reader) -> Iterator[Passage]:
    name, (chunks, records) = name_of(path), reader.open(path)
    if records:
        for record, text in texts_of(records, name, reader.field):
            yield Passage(placed(text, name, record.line))
    elif reader.field:
        raise GptError(f"{name} is plain text, so it has no field {reader.field!r}.")
    else:
        yield from _paragraphs(chunks, name, 0 if reader.lines else _ENOUGH)


def _paragraphs(chunks: Iterable[str], name: str, enough: int) -> Iterator[Passage]:
    text, start = "", 0
    for first, lines in whole_lines(chunks, name):
        for number, line in enumerate(map(str.rstrip, lines), first):
            is_break = line.strip() in ("", END_OF_TEXT)
            if not is_break:
                text, start = (f"{text}\n{line}", start) if text else (line, number)
            if text and (is_break or len(text) > enough):
                yield Passage(placed(text, name, start), True)
                text = ""
    if text:
        yield Passage(placed(text, name, start), True)
