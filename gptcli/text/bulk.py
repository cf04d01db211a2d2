"""Tokenizing a text of any size in flat memory.

Most tokenizers never join a word to the space after it. A text can then be cut at those spaces,
and each distinct piece encoded only once: ten times faster than the library on the whole text.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from gptcli.text.tokenizer import Tokenizer

Form = TypeVar("Form")

_CUT = re.compile(r" (?<=\S )")
_WORD_EDGE = re.compile(r"(?<=\w)(?=\W)")
_REMEMBERED = 500_000  # distinct pieces, about 100 MB
_LONGEST_PIECE = 2**18
_PROBE = "of the  New York, it's 1 000 e. g.\n\n in a\tb (c) d'un è 人 生 \n"


class BulkEncoder(Generic[Form]):
    """Gives the same ids as `encode_bare` on the whole text, in a form that the caller picks."""

    def __init__(self, tokenizer: Tokenizer, form: Callable[[list[int]], Form]) -> None:
        self._tokenizer, self._form = tokenizer, form
        self._known: dict[str, Form] = {}  # each piece as it is encoded after a space
        self._cuttable = _can_cut(tokenizer)

    def encode_whole(self, chunks: Iterable[str]) -> Iterator[list[Form]]:
        """`encode`, with the tokens that the tokenizer adds around a text."""
        before, after = self._tokenizer.added_around()
        yield [self._form(before)]
        yield from self.encode(chunks)
        yield [self._form(after)]

    def encode(self, chunks: Iterable[str]) -> Iterator[list[Form]]:
        """For each chunk of one text, the forms of the pieces that it completes."""
        if not self._cuttable:
            yield self._forms(["".join(chunks)])
            return
        rest = ""
        for chunk in chunks:
            first, *pieces = _CUT.split(rest + chunk)
            if pieces:
                rest = " " + pieces.pop()
                yield self._forms([first]) + self._after_spaces(pieces)
            elif len(first) > _LONGEST_PIECE and (end := self._last_safe_cut(first)):
                yield self._forms([first[:end]])
                rest = first[end:]
            else:
                rest = first
        yield self._forms([rest])

    def _after_spaces(self, pieces: list[str]) -> list[Form]:
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        new = list(set(pieces).difference(self._known))
        self._known.update(zip(new, self._forms([" " + piece for piece in new]), strict=True))
        return list(map(self._known.__getitem__, pieces))

    def _forms(self, texts: list[str]) -> list[Form]:
        return list(map(self._form, self._tokenizer.encode_bare(texts)))

    def _last_safe_cut(self, text: str) -> int:
        """For text without spaces: a word's edge near the end where a cut changes no id, or 0."""
        edges = _WORD_EDGE.finditer(text, len(text) - 20_000, len(text) - 200)
        for end in reversed([edge.start() for edge in edges][-20:]):
            before, after = text[max(end - 200, 0) : end], text[end : end + 200]
            left, right, both = self._tokenizer.encode_bare([before, after, before + after])
            if left + right == both:
                return end
        return 0


def _can_cut(tokenizer: Tokenizer) -> bool:
    def encode(text: str) -> list[int]:
        return list(tokenizer.backend.encode(text, add_special_tokens=False).ids)

    first, *pieces = _CUT.split(_PROBE)
    apart = encode(first) + [token for piece in pieces for token in encode(" " + piece)]
    return apart == encode(_PROBE)
