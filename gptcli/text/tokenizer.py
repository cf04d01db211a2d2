"""One wrapper around the `tokenizers` library, for our vocabularies and pretrained ones."""

import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from gptcli.errors import GptError, UsageError, note
from gptcli.text.lines import Line, described
from gptcli.text.stretches import STRETCH, Span, Stretch, in_stretches
from gptcli.text.tokens import Encoded, PackedSpans, Tokens

END_OF_TEXT = "<|endoftext|>"  # also the start token
# Byte-level vocabularies spell each byte as one printable character: a space is Ġ.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_one_at_a_time = threading.Lock()


class Tokenizer:
    """`settings` is tokenizer_config.json. `bos` and `allow_special` apply to every text."""

    def __init__(self, backend: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> None:
        backend.no_truncation()
        backend.no_padding()
        self.backend, self.settings = backend, settings
        self.bos = self.allow_special = False
        self._rare_words_allowed = False
        self._labels: dict[int, str] = {}
        self._added = backend.get_added_tokens_decoder()
        self.specials: dict[str, int] = {t.content: i for i, t in self._added.items() if t.special}
        self.byte_level = isinstance(backend.decoder, decoders.ByteLevel)
        self.start_id = self.named_id("bos_token")
        if self.start_id is None:
            self.start_id = self.specials.get(END_OF_TEXT, self.named_id("eos_token"))
        if isinstance(backend.model, models.Unigram) and self.specials:
            self._keep_spellings_apart()

    @cached_property
    def vocab_size(self) -> int:
        # get_vocab_size() would copy the whole vocabulary in order to count the added tokens.
        known: int = self.backend.get_vocab_size(with_added_tokens=False)
        return max(known, max(self._added, default=0) + 1)

    @cached_property
    def specification(self) -> dict[str, Any]:
        """The contents of tokenizer.json."""
        return dict(json.loads(self.backend.to_str()))

    def named(self, key: str) -> str | None:
        """The spelling of a role such as "eos_token"."""
        token = self.settings.get(key)
        spelling = token.get("content") if isinstance(token, dict) else token
        return spelling if isinstance(spelling, str) else None

    def named_id(self, key: str) -> int | None:
        return self.backend.token_to_id(spelling) if (spelling := self.named(key)) else None

    def encode(self, text: str) -> list[int]:
        """Ids with whatever the tokenizer itself adds, such as [CLS]."""
        return self.encode_many([text])[0]

    def encode_many(self, texts: Sequence[str]) -> list[list[int]]:
        rows = zip(texts, self._ids(texts, True, self.allow_special), strict=True)
        return [
            [*t.tokens.ids] if type(t) is Encoded else self._start(ids) + ids for t, ids in rows
        ]

    def encode_bare(self, texts: Sequence[str], special: bool | None = None) -> list[list[int]]:
        """Ids for these characters alone, with nothing added."""
        return self._ids(texts, False, self.allow_special if special is None else special)

    def encode_long(self, chunks: Iterable[str], special: bool | None = None) -> Iterator[Stretch]:
        """`encode_bare` for one text of any length, in flat memory."""

        def encode(text: str) -> tuple[list[int], list[Span]]:
            with self._reading(special=self.allow_special if special is None else special):
                encoding = self.backend.encode(text, add_special_tokens=False)
            return encoding.ids, encoding.offsets

        for stretch in in_stretches(encode, chunks):
            self._check(stretch.text, stretch.ids, stretch.spans)
            yield stretch

    def split(self, text: str) -> Tokens:
        """Ids with their labels and their places in the text."""
        return self.split_many([text])[0]

    def split_many(self, texts: Sequence[str]) -> list[Tokens]:
        with self._reading(special=self.allow_special):
            encodings = self.backend.encode_batch(_short(texts))
        return list(map(self._tokens, texts, encodings))

    def split_pair(self, first: str, second: str) -> Tokens:
        """Two sentences as one input, with the marks that the model knows between them."""
        with self._reading(special=self.allow_special):
            pair = self.backend.encode(first, second)
        text, origins = f"{first} {second}", (0, len(first) + 1)
        spans = [
            None if which is None else (origins[which] + start, origins[which] + end)
            for which, (start, end) in zip(pair.sequence_ids, pair.offsets, strict=True)
        ]
        self._check(text, pair.ids, [span or (0, 0) for span in spans])
        return Tokens(text, pair.ids, self.labels(pair.ids), spans, pair.type_ids)

    def _tokens(self, text: str, encoding: tokenizers.Encoding) -> Tokens:
        if isinstance(text, Encoded):
            return text.tokens
        if len(text) > STRETCH:
            return self._long_tokens(text)
        self._check(text, ids := encoding.ids)
        start = self._start(ids)
        own = zip(encoding.offsets, encoding.sequence_ids, strict=True)
        spans = [None] * len(start) + [None if origin is None else span for span, origin in own]
        return Tokens(text, start + ids, self.labels(start + ids), spans)

    def _long_tokens(self, text: str) -> Tokens:
        (ids, after), spans = self.added_around(), PackedSpans()
        spans.extend([None] * len(ids))
        for origin, _, more, places in self.encode_long([text]):
            ids += map(self._shared_ids.__getitem__, more)
            spans.extend((origin + start, origin + end) for start, end in places)
        ids += after
        spans.extend([None] * len(after))
        return Tokens(text, ids, self.labels(ids), spans)

    @cached_property
    def _shared_ids(self) -> list[int]:
        """For a long text: one object for each id, and not for each use of it."""
        return list(range(self.vocab_size))

    def added_around(self) -> tuple[list[int], list[int]]:
        """The ids that `encode` puts before and after any text."""
        marker = self.backend.encode("a", add_special_tokens=False)
        marker.pad(1)  # in case the vocabulary has no such letter
        whole = self.backend.post_process(marker)
        own = [i for i, origin in enumerate(whole.sequence_ids) if origin is not None]
        before = whole.ids[: own[0]]
        return self._start(before) + before, whole.ids[own[-1] + 1 :]

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self.backend.decode(ids, skip_special_tokens=False)
        return text

    def labels(self, ids: Iterable[int]) -> list[str]:
        """The one readable form of tokens: real spaces and accents, and hex for a stray byte."""
        return [self._labels.get(token) or self._label(token) for token in map(int, ids)]

    def _label(self, token: int) -> str:
        if (piece := self.backend.id_to_token(token)) is None:
            return f"<unused {token}>"
        self._labels[token] = str(piece) if token in self._added else self.readable(piece)
        return self._labels[token]

    def readable(self, piece: str) -> str:
        """A piece as the vocabulary spells it → as people do."""
        if not self.byte_level or not all(character in BYTE_OF for character in piece):
            return piece.replace("▁", " ")
        text = bytes(BYTE_OF[character] for character in piece).decode("utf-8", "surrogateescape")
        return _STRAY_BYTE.sub(lambda byte: f"<0x{ord(byte[0]) - 0xDC00:02X}>", text)

    def _ids(self, texts: Sequence[str], add: bool, special: bool) -> list[list[int]]:
        with self._reading(special=special):
            encodings = self.backend.encode_batch_fast(_short(texts), add_special_tokens=add)
        encoded = [each.ids for each in encodings]
        for index, text in enumerate(texts):
            if type(text) is Encoded:
                continue
            if len(text) > STRETCH:
                before, after = self.added_around() if add else ([], [])
                own = chain.from_iterable(part.ids for part in self.encode_long([text], special))
                encoded[index] = [*before, *map(self._shared_ids.__getitem__, own), *after]
            elif self._lossy:
                self._check(text, encoded[index])
        return encoded

    @contextmanager
    def _reading(self, *, special: bool) -> Iterator[None]:
        """Whether `<|endoftext|>` is a token or text is one switch, which all threads share."""
        with _one_at_a_time:
            self.backend.encode_special_tokens = not special
            yield

    def _start(self, ids: list[int]) -> list[int]:
        if not self.bos:
            return []
        if self.start_id is None:
            raise UsageError("This tokenizer has no start token for --bos to add.")
        return [] if ids[:1] == [self.start_id] else [self.start_id]

    # What a tokenizer cannot represent is named, never dropped in silence.

    @contextmanager
    def rare_words_allowed(self) -> Iterator[None]:
        """For a corpus, whose rarest words were knowingly left out of a vocabulary of words."""
        self._rare_words_allowed = True
        try:
            yield
        finally:
            self._rare_words_allowed = False

    @cached_property
    def _lossy(self) -> bool:
        return bool(self._missing_bytes) or not self.byte_level

    @cached_property
    def _missing_bytes(self) -> re.Pattern[bytes] | None:
        missing = [
            b for spelling, b in BYTE_OF.items() if self.backend.token_to_id(spelling) is None
        ]
        return re.compile(b"[%s]" % re.escape(bytes(missing))) if missing else None

    @cached_property
    def unknown_id(self) -> int | None:
        spelling = getattr(self.backend.model, "unk_token", None) or self.named("unk_token")
        return self.backend.token_to_id(spelling) if spelling else None

    def _check(self, text: str, ids: list[int], spans: list[Span] | None = None) -> None:
        model = self.backend.model
        if self.byte_level:
            if self._missing_bytes and (lost := self._missing_bytes.search(text.encode())):
                note(f"This tokenizer has no token for the byte 0x{lost[0].hex()}, and drops it.")
        elif self.unknown_id in ids and not self._rare_words_allowed:
            if spans is None:
                encoding = self.backend.encode(text, add_special_tokens=False)
                ids, spans = encoding.ids, encoding.offsets
            tokens = zip(ids, spans, strict=True)
            unknown = dict.fromkeys(
                text[a:b] for token, (a, b) in tokens if token == self.unknown_id
            )
            self._report_unknown([piece for piece in unknown if piece not in self.specials], text)
        elif self.unknown_id is None and isinstance(model, models.BPE) and not model.byte_fallback:
            plain = self.backend.normalizer.normalize_str(text) if self.backend.normalizer else text
            if self.allow_special:
                plain = re.sub("|".join(map(re.escape, self.specials)), "", plain)
            lacking = [c for c in sorted({*plain}) if self.backend.token_to_id(c) is None]
            self._report_unknown(lacking, text)

    def _report_unknown(self, pieces: list[str], text: str) -> None:
        if not pieces:
            return
        listed = ", ".join(map(repr, pieces[:8])) + (", …" if len(pieces) > 8 else "")
        if isinstance(self.backend.model, models.WordLevel) or self.unknown_id is None:
            where = f", in {described(text)}" if isinstance(text, Line) else ""
            raise GptError(
                f"This model's vocabulary does not have {listed}{where}. "
                "Leave that out, or train with --tokenizer bpe, which can spell anything."
            )
        note(f"This tokenizer does not know {listed}, and reads it as its unknown token.")

    def _keep_spellings_apart(self) -> None:
        """A Unigram vocabulary lists `<s>` as an ordinary piece, so plain text could spell it."""
        starts = "|".join(f"{re.escape(s[0])}(?={re.escape(s[1:])})" for s in self.specials)
        apart = pre_tokenizers.Split(tokenizers.Regex(starts), "merged_with_previous")
        steps = [step for step in (self.backend.pre_tokenizer, apart) if step]
        self.backend.pre_tokenizer = pre_tokenizers.Sequence(steps)


def _short(texts: Sequence[str]) -> list[str]:
    """With a blank in the place of each text that must go in stretches, or has its tokens."""
    return [text if len(text) <= STRETCH and type(text) is not Encoded else "" for text in texts]
