"""Opening a model: its tokenizer, its config and its weights."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.checkpoint.configs import read_config
from gptcli.checkpoint.family import Family
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.locate import locate
from gptcli.checkpoint.tensors import Stored, open_checkpoint
from gptcli.checkpoint.vocabulary import read_tokenizer
from gptcli.checkpoint.weights import StoredWeights
from gptcli.engine.devices import CPU
from gptcli.engine.policy import packing_pays
from gptcli.errors import NEEDS_TEXT, GptError, UsageError
from gptcli.limits import keep_freed_memory
from gptcli.model.config import Config
from gptcli.model.parameters import count_parameters
from gptcli.model.transformer import Transformer, unembed
from gptcli.running.independence import require_tokens_apart
from gptcli.running.weights import packed, resident
from gptcli.text.lines import described
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import Encoded, Tokens, encoded
lazy from gptcli.checkpoint.adapters import with_adapter

CHARACTERS_A_TOKEN = 100  # a text longer than this times the context is refused unread


@dataclass(frozen=True)
class Checkpoint:
    """A transformer with the tokenizer that feeds it."""

    name: str
    folder: Folder
    tokenizer: Tokenizer
    transformer: Transformer
    end_ids: frozenset[int]  # any of these ends a text

    @property
    def config(self) -> Config:
        return self.transformer.config

    def resident(self) -> Checkpoint:
        ready = resident(self.transformer)
        return self if ready is self.transformer else replace(self, transformer=ready)

    def packed(self, *, int8: bool = False) -> Checkpoint:
        self.require_decoder()
        return replace(self, transformer=packed(self.transformer, int8=int8))

    def packing_pays(self, batch: int) -> bool:
        bytes_each = self.transformer.weights["embed.weight"].itemsize
        is_numpy = self.transformer.device is CPU
        return is_numpy and packing_pays(count_parameters(self.config), bytes_each, batch)

    def read(self, text: str) -> Tokens:
        """The tokens of a text that the model is to see all at once."""
        return self.read_each([text])[0]

    def read_each(self, texts: Sequence[str]) -> list[Tokens]:
        return self._fitting(texts, self.tokenizer.split_many)

    def read_many(self, texts: Sequence[str]) -> list[list[int]]:
        """The same as ids alone, which is faster."""
        return self._fitting(texts, self.tokenizer.encode_many)

    def paired(self, first: str, second: str) -> str:
        if self.config.causal:
            raise UsageError(
                f"--pair is for encoders such as BERT. {self.name} reads one text: join the two."
            )
        if not second or isinstance(first, Encoded) or isinstance(second, Encoded):
            raise UsageError("--pair takes two plain texts, and neither may be empty.")
        self.read_many([first, second])  # neither is empty, nor too long even alone
        return encoded(self.tokenizer.split_pair(first, second))

    def _fitting[Row: (Tokens, list[int])](
        self, texts: Sequence[str], encode: Callable[[Sequence[str]], list[Row]]
    ) -> list[Row]:
        for text in texts:
            if len(text) > CHARACTERS_A_TOKEN * self.config.context:
                raise self._too_long(text, f"{len(text):,} characters")
        rows = encode(texts)
        for text, ids in zip(texts, rows, strict=True):
            if not (ids and (text or isinstance(text, Encoded))):
                raise UsageError(NEEDS_TEXT)
            self.check_fits(text, len(ids))
        return rows

    def check_fits(self, text: str, length: int) -> None:
        if length > self.config.context:
            raise self._too_long(text, f"{length:,} tokens")

    def require_decoder(self) -> None:
        if not self.config.causal:
            masked = (
                ", and inspect next, lens and why show what it puts in place of [MASK]"
                if self.config.mlm_head
                else ", and has no head for masked words, as -m bert-base-multilingual-cased has"
            )
            raise GptError(
                f"{self.name} is an encoder: it reads text but does not predict what comes next. "
                f"It works with attend, embed and tokenize{masked}. For this, try -m gpt2."
            )
        if not self.config.predicts:
            raise GptError(
                f"The weights of {self.name} lack an output layer (lm_head), so it cannot predict "
                "what comes next. It works with attend, embed and tokenize."
            )

    def logits(self, stream: Array) -> Array:
        """Scores for the tokens that exist. A table may be padded with rows that mean nothing."""
        if not self.config.mlm_head:
            self.require_decoder()
        return unembed(self.transformer, stream)[..., : self.tokenizer.vocab_size]

    def _too_long(self, text: str, size: str) -> GptError:
        return GptError(
            f"The text {described(text)} has {size}, but the context of {self.name} is "
            f"{self.config.context:,} tokens. Shorten it."
        )


def load_model(name: str, *, thorough: bool = False) -> Checkpoint:
    """`thorough` is for a model that will be saved again, and so is read whole anyway."""
    keep_freed_memory()
    folder = locate(name)
    transformer = open_transformer(folder, thorough)
    tokenizer = read_tokenizer(folder, transformer.config.vocab_size)
    if tokenizer.vocab_size > transformer.config.vocab_size:
        raise GptError(
            f"The tokenizer in {folder.path} has {tokenizer.vocab_size:,} tokens, but the model "
            f"has rows for {transformer.config.vocab_size:,}. They do not belong together."
        )
    ends = [
        folder.json(file).get("eos_token_id") for file in ("generation_config.json", "config.json")
    ]
    spellings = _flatten([tokenizer.settings.get("eos_token")])
    ends += [tokenizer.backend.token_to_id(s) for s in spellings if isinstance(s, str)]
    end_ids = frozenset(
        t for t in _flatten([*ends, tokenizer.named_id("eos_token")]) if type(t) is int
    )
    require_tokens_apart(transformer.config)
    return Checkpoint(name, folder, tokenizer, transformer, end_ids)


def open_transformer(folder: Folder, thorough: bool = False) -> Transformer:
    weights = open_weights(folder, thorough)
    return Transformer(weights.config, weights)


def open_weights(folder: Folder, thorough: bool = False) -> StoredWeights:
    """Reads headers only, and checks them against the config."""
    folder.checked("config.json")
    try:
        family, config = read_config(folder.json("config.json"))
        return StoredWeights(family, config, _tensors(folder, family, config.tied), thorough)
    except GptError as error:
        if str(folder.path) in error.message:
            raise
        raise GptError(f"{folder.path}: {error.message}") from None


def _tensors(folder: Folder, family: Family, is_tied: bool) -> Mapping[str, Stored]:
    if not folder.base:
        return open_checkpoint(folder)
    return with_adapter(family, is_tied, _tensors(folder.base, family, is_tied), folder)


def as_batch(ids: Iterable[int]) -> Ids:
    """One text as a batch: [1, time]."""
    return np.array([list(ids)], np.intp)


def types_of(tokens: Tokens) -> Ids | None:
    """For `forward`: which sentence of a pair each token is in."""
    return as_batch(tokens.types) if tokens.types else None


def _flatten(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]
