"""Turning tokens into text as they arrive, without ever splitting a character."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from gptcli.errors import UsageError
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import excerpt

_SEPARATORS = re.compile(r"[\s,\[\]]+")
_LOOK_BACK = 4  # a decoder may place a space by what came before


class TextStream:
    """The pieces that it returns join to the decoding of all the tokens."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int] = ()) -> None:
        self._decode, self._byte_level = tokenizer.decode, tokenizer.byte_level
        specials = set(tokenizer.specials.values())
        spoken = [] if tokenizer.byte_level else [t for t in prompt if t not in specials]
        self._settled = spoken[-_LOOK_BACK:]
        self._waiting: list[int] = []

    def add(self, *tokens: int) -> str:
        self._waiting += tokens
        text = self._unsettled()
        return "" if text.endswith("\ufffd") else self._settle(text)

    def finish(self) -> str:
        """Whatever was waiting for the rest of a character that never came."""
        return self._settle(self._unsettled())

    def _unsettled(self) -> str:
        before = self._decode(self._settled)
        return self._decode(self._settled + self._waiting)[len(before) :]

    def _settle(self, text: str) -> str:
        if not self._byte_level:
            self._settled = self._waiting or self._settled
        self._waiting = []
        return text


def decode_numbers(tokenizer: Tokenizer, chunks: Iterable[str]) -> Iterator[str]:
    """Text from ids that are written out, with spaces or commas between them."""
    stream, rest = TextStream(tokenizer), ""
    for chunk in chain(chunks, " "):
        *words, rest = _SEPARATORS.split(rest + chunk)
        ids = {word: _token_id(tokenizer, word) for word in dict.fromkeys(words) if word}
        yield stream.add(*map(ids.__getitem__, filter(None, words)))
    yield stream.finish()


def _token_id(tokenizer: Tokenizer, word: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", word) or tokenizer.backend.id_to_token(int(word)) is None:
        raise UsageError(
            f"{excerpt(word)!r} is not a token id: the range is 0 to {tokenizer.vocab_size - 1}."
        )
    return int(word)
