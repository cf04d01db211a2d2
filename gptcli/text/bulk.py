"""Tokenizing a text of any size in flat memory.

Most tokenizers never join a word to the space after it. A text can then be cut at those spaces,
and each distinct piece encoded only once, which is several times faster than encoding it all.
A vocabulary of GPT-2's kind has a faster way still, in express.py.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Generic, TypeVar

from gptcli.text.express import LONGEST_TEXT, express_encoder
from gptcli.text.tokenizer import Tokenizer
from gptcli.threads import thread_count

Form = TypeVar("Form")

# Ways to cut, finest first: where a space or a line end follows a word, or only where a space does.
_CUTS = [re.compile(rf"\s*+\S++(?:[^\S{gap}]\s*+\S*+)*+|\s+") for gap in (" \n", " ")]
# As many words as the express encoder takes at once; failing that, one huge word.
_LONG_CUT = re.compile(rf"(?s:.{{0,{LONGEST_TEXT - 1}}})\S(?=[ \n])|{_CUTS[0].pattern}")
_EXPRESS_PAYS = 20  # characters of text for each token that must first be checked
_WORD_EDGE = re.compile(r"(?<=\w)(?=\W)")
_REMEMBERED = 500_000  # distinct pieces, about 100 MB
_LONGEST_PIECE = 2**18
_PROBE = "of the  New York, it's 1 000 e. g.\n\n in a\tb (c)\nd;\ne:\n\nf.\ng,\n d'un è 人 生 \n"


class BulkEncoder(Generic[Form]):
    """Gives the same ids as `encode_bare` on the whole text, in a form that the caller picks."""

    def __init__(self, tokenizer: Tokenizer, form: Callable[[list[int]], Form]) -> None:
        self._tokenizer, self._form = tokenizer, form
        self._known: dict[str, Form] = {}
        self._characters = 0
        self._cut = next((cut for cut in _CUTS if _changes_no_id(tokenizer, cut)), None)

    def encode_whole(self, chunks: Iterable[str]) -> Iterator[list[Form]]:
        """`encode`, with the tokens that the tokenizer adds around a text."""
        before, after = self._tokenizer.added_around()
        yield [self._form(before)]
        yield from self.encode(chunks)
        yield [self._form(after)]

    def encode(self, chunks: Iterable[str]) -> Iterator[list[Form]]:
        """For each chunk of one text, the forms of the pieces that it completes."""
        if self._cut is None:
            yield self._forms(["".join(chunks)])
            return
        rest, read = "", 0
        with ThreadPoolExecutor(thread_count()) as workers:
            for chunk in filter(None, chunks):
                read += len(chunk)
                pays = read > _EXPRESS_PAYS * self._tokenizer.vocab_size
                express = self._express if pays else None
                # The last piece may go on in the next chunk.
                *pieces, rest = (_LONG_CUT if express else self._cut).findall(rest + chunk)
                yield list(workers.map(express, pieces)) if express else self._remembered(pieces)
                if len(rest) > _LONGEST_PIECE and (end := self._last_safe_cut(rest)):
                    yield self._forms([rest[:end]])
                    rest = rest[end:]
        yield self._forms([rest])

    @cached_property
    def _express(self) -> Callable[[str], Form] | None:
        encode = express_encoder(self._tokenizer)
        return (lambda text: self._form(encode(text))) if encode else None

    def _remembered(self, pieces: list[str]) -> list[Form]:
        if len(self._known) > _REMEMBERED or self._characters > 16 * _REMEMBERED:
            self._known, self._characters = {}, 0
        forms: list[Any] = list(map(self._known.get, pieces))
        gaps = [place for place, form in enumerate(forms) if form is None]
        new = list({pieces[place] for place in gaps})
        self._known.update(zip(new, self._forms(new), strict=True))
        self._characters += sum(map(len, new))
        for place in gaps:
            forms[place] = self._known[pieces[place]]
        return forms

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


def _changes_no_id(tokenizer: Tokenizer, cut: re.Pattern[str]) -> bool:
    def encode(text: str) -> list[int]:
        return list(tokenizer.backend.encode(text, add_special_tokens=False).ids)

    return [token for piece in cut.findall(_PROBE) for token in encode(piece)] == encode(_PROBE)
