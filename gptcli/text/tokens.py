"""A text cut into tokens, and how those tokens line up with its words."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gptcli.errors import UsageError
from gptcli.text.reading import line_groups

_LETTER = r"[\w\u0300-\u036f\u0900-\u0dff]"  # \w leaves out accents and Indic vowel signs
_IDEOGRAPH = r"[\u3400-\u9fff]"
_RUN = rf"(?:(?!{_IDEOGRAPH}){_LETTER})+"
WORD = re.compile(rf"{_IDEOGRAPH}|{_RUN}(?:['’]{_RUN})*|[^\w\s]+")


@dataclass(frozen=True)
class Word:
    text: str
    start: int | None  # in the text; None for a token that the tokenizer added, such as [CLS]
    positions: list[int]  # of its tokens; empty if an earlier word's token covers it


@dataclass(frozen=True)
class Tokens:
    text: str
    ids: list[int]
    labels: list[str]  # readable: " and", "è", "<0xF0><0x9F>" for part of a character
    spans: list[tuple[int, int] | None]  # where each token is in the text; None if it was added

    def __len__(self) -> int:
        return len(self.ids)

    def words(self) -> list[Word]:
        """The same words for any tokenizer. White space goes with the word after it."""
        found = [Word(match[0], match.start(), []) for match in WORD.finditer(self.text)]
        found = found or [Word(self.text, 0, [])]
        ends = [(word.start or 0) + len(word.text) for word in found]
        before: list[Word] = []
        after: list[Word] = []
        for position, span in enumerate(self.spans):
            if span is None:
                added = before if position == len(before) else after
                added.append(Word(self.labels[position], None, [position]))
            else:
                found[min(bisect_right(ends, span[0]), len(found) - 1)].positions.append(position)
        return before + found + after

    def find(self, word: str) -> list[int]:
        """The positions of the tokens of a word's last occurrence."""
        spellings = {re.escape(unicodedata.normalize(form, word.strip())) for form in _FORMS}
        spelled = "|".join(sorted(spellings))
        whole = spelled if re.search(_IDEOGRAPH, word) else rf"(?<!\w)(?:{spelled})(?!\w)"
        pattern = whole if re.search(r"\w", word) else spelled
        matches = [*re.finditer(pattern, self.text)] or [*re.finditer(pattern, self.text, re.I)]
        if matches and word.strip():
            start, end = matches[-1].span()
            if found := [i for i, s in enumerate(self.spans) if s and s[0] < end and s[1] > start]:
                return found
        if word in self.labels:
            return [len(self.labels) - 1 - self.labels[::-1].index(word)]
        raise UsageError(f"The word {word!r} is not in {excerpt(self.text)!r}.")


_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")


def excerpt(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def distinct_words(chunks: Iterable[str]) -> set[str]:
    """The words of a list or a corpus, without its marks. An elided article is a word apart."""
    words: set[str] = set()
    for lines in line_groups(chunks):
        words.update(re.findall(_RUN, unicodedata.normalize("NFC", "\n".join(lines))))
    return words
