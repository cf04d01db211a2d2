"""Turning tokens into text as they arrive, without ever splitting a character."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from gptcli.errors import UsageError
from gptcli.text.lines import excerpt
from gptcli.text.tokenizer import Tokenizer

_SEPARATORS = re.compile(r"[\s,\[\]]+")
_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")  # how SentencePiece spells what it has no piece for
_LOOK_BACK = 4  # a decoder may place a space by what came before


class TextStream:
    """The pieces that it returns join to the decoding of all the tokens."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int] = ()) -> None:
        self._tokenizer, self._decode = tokenizer, tokenizer.decode
        specials = set(tokenizer.specials.values())
        spoken = [] if tokenizer.byte_level else [t for t in prompt if t not in specials]
        whole = (token for token in reversed(spoken) if not self._is_byte(token))
        self._settled = list(islice(whole, _LOOK_BACK))[::-1] or spoken
        self._waiting: list[int] = []

    def add(self, *tokens: int) -> str:
        self._waiting += tokens
        if self._waiting and self._is_byte(self._waiting[-1]):
            return ""  # a run of byte tokens is decoded as a whole, so it must end first
        text = self._unsettled()
        return "" if text.endswith("\ufffd") else self._settle(text)

    def finish(self) -> str:
        """Whatever was waiting for the rest of a character that never came."""
        return self._settle(self._unsettled())

    def _is_byte(self, token: int) -> bool:
        if self._tokenizer.byte_level:
            return False
        return bool(_BYTE_TOKEN.fullmatch(self._tokenizer.backend.id_to_token(token) or ""))

    def _unsettled(self) -> str:
        before = self._decode(self._settled)
        return self._decode(self._settled + self._waiting)[len(before) :]

    def _settle(self, text: str) -> str:
        if not self._tokenizer.byte_level:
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
