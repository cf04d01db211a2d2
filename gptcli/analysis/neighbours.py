"""Which words are near each other in the embedding table?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.geometry import unit
from gptcli.checkpoint.loading import Model
from gptcli.errors import UsageError
from gptcli.generation.sampling import largest
from gptcli.model.arrays import Array
from gptcli.model.matmul import widened
from gptcli.text.tokenizer import Tokenizer

_ROWS = 4096  # of the table at a time


@dataclass(frozen=True)
class Neighbour:
    token: str
    id: int | None  # None for a word of several tokens
    similarity: float


@dataclass(frozen=True)
class Neighbours:
    query: str
    neighbors: list[Neighbour]
    pieces: dict[str, list[str]]  # the tokens of each input that has several


def word_vectors(table: Array, spellings: Iterable[Sequence[int]]) -> Array:
    """A word of several tokens is the mean of their rows. `table` is [..., vocab, width]."""
    return np.stack([widened(table[..., list(ids), :]).mean(axis=-2) for ids in spellings], axis=-2)


def split_words(tokenizer: Tokenizer, words: Iterable[str]) -> dict[str, list[str]]:
    labels = {word: tokenizer.labels(tokenizer.encode_word(word)) for word in words}
    return {word: pieces for word, pieces in labels.items() if len(pieces) > 1}


def nearest(
    model: Model,
    terms: Sequence[tuple[int, str]],
    top: int = 10,
    among: Iterable[str] | None = None,
) -> Neighbours:
    """Nearest to a signed sum of words, each of length 1. The inputs are left out."""
    tokenizer, table = model.tokenizer, model.transformer.weights["embed.weight"]
    signs, words = zip(*terms, strict=True)
    spellings = [tokenizer.encode_word(word) for word in words]
    direction = unit(np.array(signs, np.float32) @ unit(word_vectors(table, spellings)))

    if among is None:
        known = table[: tokenizer.vocab_size]
        tiles = (widened(known[start : start + _ROWS]) for start in range(0, len(known), _ROWS))
        cosines = np.concatenate([unit(tile) @ direction for tile in tiles])
        cosines[[token for ids in spellings for token in ids]] = -np.inf
        best = [i for i in largest(cosines, top).tolist() if cosines[i] > -np.inf]
        found = list(map(Neighbour, tokenizer.labels(best), best, cosines[best].tolist()))
    else:
        spelled = tokenizer.encode_known(sorted(set(among).difference(words)))
        if not spelled:
            raise UsageError("The file after --among has no other words that this model knows.")
        names, rows = list(spelled), list(spelled.values())
        parts = (word_vectors(table, rows[i : i + _ROWS]) for i in range(0, len(rows), _ROWS))
        cosines = np.concatenate([unit(part) @ direction for part in parts])
        found = [
            Neighbour(names[i], rows[i][0] if len(rows[i]) == 1 else None, float(cosines[i]))
            for i in largest(cosines, top)
        ]
    query = " ".join(f"{'+' if sign > 0 else '-'} {word}" for sign, word in terms).removeprefix(
        "+ "
    )
    return Neighbours(query, found, split_words(tokenizer, words))
