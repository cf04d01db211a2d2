"""Which words are near each other in the embedding table?"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.geometry import unit
from gptcli.arrays import Array, largest
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.ops import widened
from gptcli.errors import UsageError
from gptcli.result import Result
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.words import known_words, table_ids

_ROWS = 4096  # of the table at a time
_SPELLINGS = 32  # that a vocabulary may have of one word: cases, spaces, accents


@dataclass(frozen=True)
class Neighbour:
    token: str
    id: int | None  # None for a word of several tokens
    similarity: float


@dataclass(frozen=True)
class Neighbours(Result):
    query: str
    neighbors: list[Neighbour]
    pieces: dict[str, list[str]]  # the tokens of each input that has several


def word_vectors(table: Array, spellings: Iterable[Sequence[int]]) -> Array:
    """A word of several tokens is the mean of their rows. `table` is [..., vocab, width]."""
    return np.stack([widened(table[..., list(ids), :]).mean(axis=-2) for ids in spellings], axis=-2)


def spelled(
    tokenizer: Tokenizer, words: Sequence[str]
) -> tuple[list[list[int]], dict[str, list[str]]]:
    """Each word's ids, and the tokens of those that have several."""
    spellings = [table_ids(tokenizer, word) for word in words]
    pairs = zip(words, spellings, strict=True)
    return spellings, {word: tokenizer.labels(ids) for word, ids in pairs if len(ids) > 1}


def nearest(
    model: Checkpoint,
    terms: Sequence[tuple[int, str]],
    top: int = 10,
    among: Iterable[str] | None = None,
) -> Neighbours:
    """Nearest to a signed sum of words, each of length 1. No spelling of those is listed."""
    tokenizer, table = model.tokenizer, model.transformer.weights["embed.weight"]
    signs, words = zip(*terms, strict=True)
    (spellings, pieces), inputs = spelled(tokenizer, words), set(map(_plain, words))
    direction = unit(np.array(signs, np.float32) @ unit(word_vectors(table, spellings)))

    if among is None:
        known = table[: tokenizer.vocab_size]
        tiles = (widened(known[start : start + _ROWS]) for start in range(0, len(known), _ROWS))
        cosines = np.concatenate([unit(tile) @ direction for tile in tiles])
        cosines[[token for ids in spellings for token in ids]] = -np.inf
        ids = largest(cosines, top + _SPELLINGS * len(words)).tolist()
        best = map(Neighbour, tokenizer.labels(ids), ids, cosines[ids].tolist())
        found = [n for n in best if n.similarity > -np.inf and _plain(n.token) not in inputs][:top]
    else:
        others = known_words(tokenizer, sorted(w for w in set(among) if _plain(w) not in inputs))
        if not others:
            raise UsageError("The file after --among has no other words that this model knows.")
        names, rows = list(others), list(others.values())
        parts = (word_vectors(table, rows[i : i + _ROWS]) for i in range(0, len(rows), _ROWS))
        cosines = np.concatenate([unit(part) @ direction for part in parts])
        found = [
            Neighbour(names[i], rows[i][0] if len(rows[i]) == 1 else None, float(cosines[i]))
            for i in largest(cosines, top)
        ]
    query = " ".join(f"{'+' if sign > 0 else '-'} {word}" for sign, word in terms).removeprefix(
        "+ "
    )
    return Neighbours(query, found, pieces)


def _plain(word: str) -> str:
    return unicodedata.normalize("NFC", word.strip().removeprefix("##")).casefold()
