"""Cutting a text into passages that a model can read whole, where its writer made a pause."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import regex

from gptcli.errors import GptError
from gptcli.text.stretches import Span
from gptcli.text.tokenizer import Tokenizer

_AT_ONCE = 256  # passages that are measured together
_LINE = regex.compile(r"\S(?:[^\n]*\S)?")
_PARAGRAPH = regex.compile(rf"{_LINE.pattern}(?:[^\S\n]*+\n[^\S\n]*+{_LINE.pattern})*+")
# A Markdown heading or a rule says little alone, so it goes with the paragraph after it.
_LEAD_IN = regex.compile(r"#{1,6} [^\n]*|(?:[^\n]*\n)?[-=*_~ ]{3,}")
_VISIBLE = regex.compile(r"\S")

_CLOSING = r"[\p{Pe}\p{Pf}\"'“*_]*+"
_STOP = rf"[\p{{Sentence_Terminal}}…།]{_CLOSING}"
_SHORTENED = r"(?:\b\p{Lu}\p{Ll}{0,3}|\n *\d+)\."  # "Dr.", "J.", or a list's "2."
# Where to cut, best first. Each is searched for backwards, from the furthest place that fits.
_PAUSES = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (
        # A sentence surely ends. Chinese and Japanese put no space after it.
        rf"{_STOP}(?<!{_SHORTENED})(?=[^\S\n]*\n|\s+[^\s\p{{Ll}}\d])"
        rf"|(?![.!?．])\p{{Sentence_Terminal}}{_CLOSING}(?![\p{{Pe}}\p{{Pf}}\p{{STerm}}])",
        rf"{_STOP}(?=\s)",  # or perhaps only an abbreviation does
        r"\S(?=[^\S\n]*\n)",
        r"\p{Terminal_Punctuation}(?=\s)|[，、；：]",
        r"\S(?=\s)|\u200b",
        r".(?=[^\p{M}\u200d])(?<!\u200d)",  # not between a letter and its accent
    )
]
_LOOK_AHEAD = 16  # characters after a pause that show what kind it is


@dataclass(frozen=True)
class Cutter:
    tokenizer: Tokenizer
    encode: Callable[[Sequence[str]], list[list[int]]]  # with all that the model puts around them
    most_tokens: int
    most_characters: int

    def passages(self, text: str, *, by_line: bool = False) -> Iterator[tuple[int, str]]:
        """Each after the number of its first line. Together they hold all but white space."""
        units = (m.span() for m in _LINE.finditer(text)) if by_line else _paragraphs(text)
        room = self.most_tokens - len(self.encode([""])[0])
        line, counted = 1, 0
        for start, end in self._fitting(text, units, room):
            line, counted = line + text.count("\n", counted, start), start
            yield line, text[start:end]

    def _fitting(self, text: str, spans: Iterator[Span], room: int) -> Iterator[Span]:
        while some := list(islice(spans, _AT_ONCE)):
            rows = self.encode([text[a : min(b, a + self.most_characters)] for a, b in some])
            for (start, end), ids in zip(some, rows, strict=True):
                if len(ids) <= self.most_tokens and end - start <= self.most_characters:
                    yield from [(start, end)] if ids else []  # without ids, nothing to be read
                elif room < 1:
                    raise GptError(f"A context of {self.most_tokens} tokens holds no passage.")
                else:
                    # Alone, a piece may take more tokens than it did in its place: measure again.
                    yield from self._fitting(text, self._pieces(text, start, end, room), room - 1)

    def _pieces(self, text: str, start: int, end: int, room: int) -> Iterator[Span]:
        """Each runs to the best pause within `room` tokens."""
        stretches = self.tokenizer.encode_long([text[start:end]])
        origin, starts = start, list[int]()  # where the tokens from `start` on begin
        while True:
            del starts[: bisect_left(starts, start)]
            while len(starts) <= room and (stretch := next(stretches, None)):
                starts += [origin + stretch.origin + at for at, _ in stretch.spans]
            reach = min(starts[room] if len(starts) > room else end, start + self.most_characters)
            cut = end if reach >= end else _last_pause(text, start, max(reach, start + 1))
            yield start, start + len(text[start:cut].rstrip())
            if not (following := _VISIBLE.search(text, cut, end)):
                return
            start = following.start()


def _paragraphs(text: str) -> Iterator[Span]:
    start = end = None
    for paragraph in _PARAGRAPH.finditer(text):
        start, end = paragraph.start() if start is None else start, paragraph.end()
        if not _LEAD_IN.fullmatch(paragraph[0]):
            yield start, end
            start = None
    if start is not None and end is not None:
        yield start, end


def _last_pause(text: str, start: int, reach: int) -> int:
    for pause in _PAUSES:
        for found in pause.finditer(text, start, reach + _LOOK_AHEAD):
            if found.end() <= reach:
                return int(found.end())
    return reach
