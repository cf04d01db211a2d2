"""A text cut into tokens, and how those tokens line up with its words."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from operator import eq
from typing import Any, Literal

from gptcli.errors import UsageError
from gptcli.result import Result
from gptcli.text.lines import blocks, described
from gptcli.text.stretches import Span

_IDEOGRAPH = r"[\u3400-\u9fff]"


@dataclass(frozen=True)
class Word:
    text: str
    start: int | None  # in the text; None for a token that the tokenizer added, such as [CLS]
    positions: list[int]  # of its tokens; empty if an earlier word's token covers it


class PackedSpans(Sequence[Span | None]):
    """The spans of a long text, in a seventh of a list's memory."""

    def __init__(self) -> None:
        self._edges = array("q")

    def extend(self, spans: Iterable[Span | None]) -> None:
        self._edges.extend(chain.from_iterable(span or (-1, -1) for span in spans))

    def __len__(self) -> int:
        return len(self._edges) // 2

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        start, end = self._edges[2 * index], self._edges[2 * index + 1]
        return None if start < 0 else (start, end)


@dataclass(frozen=True)
class Tokens(Result):
    text: str
    ids: list[int]
    labels: list[str]  # readable: " and", "è", "<0xF0><0x9F>" for part of a character
    spans: Sequence[Span | None]  # where each token is in the text; None if it was added
    types: list[int] | None = None  # of a pair: 0 in the first sentence, 1 in the second

    def __len__(self) -> int:
        return len(self.ids)

    def words(self) -> Iterator[Word]:
        """The same words for any tokenizer. White space goes with the word after it."""
        run = _run_of_letters(self.text)
        matches = re.finditer(rf"{_IDEOGRAPH}|{run}(?:['’]{run})*+|[^\w\s]+", self.text)
        found = (Word(match[0], match.start(), []) for match in matches)
        word, following = next(found, Word(self.text, 0, [])), next(found, None)
        after: list[Word] = []
        has_begun = False
        for position, span in enumerate(self.spans):
            if span is None:
                added = Word(self.labels[position], None, [position])
                if has_begun:
                    after.append(added)
                else:
                    yield added
                continue
            if after:  # the second sentence of a pair starts, and no word reaches across to it
                if (word.start or 0) >= span[0]:  # so far it has only the first's last spaces
                    yield Word(" ", word.start, word.positions)
                    word = Word(word.text, word.start, [])
                    yield from after
                else:
                    yield from (word, *after)
                    word = following or Word(" ", span[0], [])
                    following = next(found, None)
                after = []
            while following and span[0] >= (word.start or 0) + len(word.text):
                yield word
                word, following = following, next(found, None)
            word.positions.append(position)
            has_begun = True
        yield from chain([word], [following] if following else [], found, after)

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
        raise UsageError(f"The word {word!r} is not in {described(self.text)}.")


class Encoded(str):
    """A text whose tokens are settled, because it was given as ids, with masks or as a pair."""

    tokens: Tokens


def encoded(tokens: Tokens) -> Encoded:
    text = Encoded(tokens.text)
    text.tokens = tokens
    return text


_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")


def marks_in(text: str) -> str:
    """Its accents and vowel signs that are characters of their own. `\\w` leaves them out."""
    characters = () if text.isascii() else sorted(set(text))
    return "".join(c for c in characters if unicodedata.category(c).startswith("M"))


def _run_of_letters(text: str) -> str:
    return rf"(?:(?!{_IDEOGRAPH})[\w{marks_in(text)}])++"


def is_word(text: str) -> bool:
    return (
        len(text) <= 64
        and not isinstance(text, Encoded)
        and bool(re.fullmatch(_run_of_letters(text), text))
    )


def distinct_words(chunks: Iterable[str]) -> set[str]:
    """The words of a list or a corpus, without its marks. An elided article is a word apart."""
    words: set[str] = set()
    for block in blocks(chunks):
        text = unicodedata.normalize("NFC", block)
        words.update(re.findall(_run_of_letters(text), text))
    return words


def shared_start(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two texts have in common before they differ."""
    return sum(1 for _ in takewhile(bool, map(eq, first, second)))
