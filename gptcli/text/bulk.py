"""Tokenizing a text of any size, fast and in flat memory.

Most tokenizers never join a word to the space after it. A text can then be cut at those spaces,
and each distinct piece encoded only once, which is several times faster than encoding it all.
A vocabulary of GPT-2's kind has a faster way still, in tiktoken_encoder.py.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, islice
from typing import Any

from gptcli.cores import thread_count
from gptcli.text.tiktoken_encoder import LONGEST_TEXT, tiktoken_encoder
from gptcli.text.tokenizer import Tokenizer

_GAPS = (" \n", " ")  # that may part a word from what follows it, finest first
_TIKTOKEN_PAYS = 20  # characters of text for each token that must first be checked
_REMEMBERED = 500_000  # distinct pieces, about 100 MB
_LONGEST_PIECE = 2**18
_BATCH = 2**17  # characters
_PROBE = "of the  New York, it's 1 000 e. g.\n\n in a\tb (c)\nd;\ne:\n\nf.\ng,\n d'un è 人 生 \n"


class BulkEncoder[Form]:
    """Gives the same ids as `encode_bare` on the whole text, in a form that the caller picks."""

    def __init__(self, tokenizer: Tokenizer, form: Callable[[list[int]], Form]) -> None:
        self._tokenizer, self._form = tokenizer, form
        self._known: dict[str, Form] = {}
        self._characters = self._read = 0
        self._gap = next((gap for gap in _GAPS if _changes_no_id(tokenizer, _words(gap))), None)

    def encode_whole(self, chunks: Iterable[str]) -> Iterator[list[Form]]:
        """`encode`, with the tokens that the tokenizer adds around a text."""
        before, after = self._tokenizer.added_around()
        yield [self._form(before)]
        yield from self.encode(chunks)
        yield [self._form(after)]

    def encode(self, chunks: Iterable[str]) -> Iterator[list[Form]]:
        """For each chunk of one text, the forms of the pieces that it completes."""
        rest, chunks = "", filter(None, chunks)
        while self._gap and len(rest) <= _LONGEST_PIECE:
            if not (chunk := next(chunks, "")):
                yield self._forms([rest])
                return
            fast = self._tiktoken_for(len(chunk))
            # The last piece may go on in the next chunk.
            *pieces, rest = (_passages if fast else _words)(self._gap).findall(rest + chunk)
            yield self._by_tiktoken(fast, pieces) if fast else self._remembered(pieces)
        for stretch in self._tokenizer.encode_long(chain([rest], chunks)):
            yield [self._form(stretch.ids)]

    def encode_each(self, texts: Sequence[str]) -> list[Form]:
        """Many short texts, each on its own."""
        fast = self._tiktoken_for(sum(map(len, texts)))
        return self._by_tiktoken(fast, texts) if fast else self._forms(texts)

    def encode_documents(self, texts: Sequence[str]) -> list[list[Form]]:
        """Many texts of any length: the forms of each one's pieces. All share the threads."""
        fast = self._tiktoken_for(sum(map(len, texts)))
        if not (fast and self._gap):
            short = iter(self._forms([text for text in texts if len(text) <= LONGEST_TEXT]))
            return [
                [next(short)] if len(text) <= LONGEST_TEXT else [*chain(*self.encode([text]))]
                for text in texts
            ]
        cut = _passages(self._gap).findall
        pieces = [[text] if len(text) <= LONGEST_TEXT else cut(text) for text in texts]
        forms = iter(self._by_tiktoken(fast, [*chain.from_iterable(pieces)]))
        return [list(islice(forms, len(own))) for own in pieces]

    def _tiktoken_for(self, characters: int) -> Callable[[str], list[int]] | None:
        self._read += characters
        return self._tiktoken if self._read > _TIKTOKEN_PAYS * self._tokenizer.vocab_size else None

    @cached_property
    def _tiktoken(self) -> Callable[[str], list[int]] | None:
        return tiktoken_encoder(self._tokenizer)

    @cached_property
    def _workers(self) -> ThreadPoolExecutor:
        """The same threads throughout, since each builds an encoder of its own."""
        return ThreadPoolExecutor(thread_count())

    def _by_tiktoken(self, fast: Callable[[str], list[int]], texts: Sequence[str]) -> list[Form]:
        # On short texts, threads would spend their time passing Python's lock.
        run = self._workers.map if sum(map(len, texts)) > 2000 * len(texts) else map
        return list(run(lambda text: self._form(fast(text)), texts))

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

    def _forms(self, texts: Sequence[str]) -> list[Form]:
        step = max(_BATCH * len(texts) // (sum(map(len, texts)) + 1), 1)
        rows = (
            self._tokenizer.encode_bare(texts[at : at + step]) for at in range(0, len(texts), step)
        )
        return list(map(self._form, chain.from_iterable(rows)))


def _words(gap: str) -> re.Pattern[str]:
    return re.compile(rf"\s*+\S++(?:[^\S{gap}]\s*+\S*+)*+|\s+")


def _passages(gap: str) -> re.Pattern[str]:
    """As many words as tiktoken takes at once; failing that, one huge word."""
    return re.compile(rf"(?s:.{{0,{LONGEST_TEXT - 1}}})\S(?=[{gap}])|{_words(gap).pattern}")


def _changes_no_id(tokenizer: Tokenizer, cut: re.Pattern[str]) -> bool:
    """An added token may hold a space, or take the one after it."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.backend.encode(text, add_special_tokens=False).ids)

    added = tokenizer.backend.get_added_tokens_decoder().values()
    if any(
        (token.rstrip or len(cut.findall(f"{token.content}a")) > 1)
        for token in added
        if tokenizer.allow_special or not token.special
    ):
        return False
    return [token for piece in cut.findall(_PROBE) for token in encode(piece)] == encode(_PROBE)
