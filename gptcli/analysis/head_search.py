"""Which heads take this word to that one?"""

import re
from dataclasses import dataclass, replace

import numpy as np

from gptcli.analysis.patterns import look_at_patterns
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import UsageError
from gptcli.result import Result
from gptcli.text.tokens import Tokens


@dataclass(frozen=True)
class Occurrence:
    word: str
    positions: list[int]  # of its tokens


@dataclass(frozen=True)
class HeadWeight:
    layer: int
    head: int
    weight: float  # the share of the query's attention that goes to the keys
    by_key: list[float]  # the same for each of them


@dataclass(frozen=True)
class HeadSearch(Result):
    tokens: list[str]
    query: Occurrence  # the word that looks
    keys: list[Occurrence]  # each occurrence of the other word that it can see
    even: float  # the weight in a head that spreads its attention evenly
    heads: list[HeadWeight]  # all of them, strongest first


def find_heads(model: Checkpoint, text: str, from_: str | None, to: str) -> HeadSearch:
    """As in `attend --words`, a word's keys are summed and its queries averaged."""
    config, tokens = model.config, model.read(text)
    last = Occurrence(tokens.labels[-1].strip() or tokens.labels[-1], [len(tokens) - 1])
    query, keys = last if from_ is None else occurrences(tokens, from_)[-1], occurrences(tokens, to)
    if config.causal:
        keys = [key for key in keys if key.positions[0] <= query.positions[-1]]
    if not keys:
        raise UsageError(
            f"{to!r} comes after {query.word!r}, and {model.name} looks only backwards. "
            "Swap --from and --to."
        )
    # From a repeated word to itself means to its other occurrences.
    keys = [key for key in keys if key.positions != query.positions] or keys

    def shares(rows: Array) -> Array:
        """[head, query, key] → [head, occurrence]."""
        return np.stack([rows[..., key.positions].sum(axis=2).mean(axis=1) for key in keys], 1)

    mean_rows = np.zeros((config.layers, config.heads, 1, len(tokens)), np.float32)

    def keep(layer: int, first: int, pattern: Array) -> None:
        stop = pattern.shape[-1]
        own = [position - first for position in query.positions if first <= position < stop]
        mean_rows[layer, :, 0, :stop] += pattern[:, own].sum(axis=1) / len(query.positions)

    look_at_patterns(model, tokens, range(config.layers), keep)
    heads = [
        HeadWeight(layer, head, sum(weights), weights)
        for layer, found in enumerate(map(shares, mean_rows))
        for head, weights in enumerate(found.tolist())
    ]
    sees = (np.arange(len(tokens)) <= np.array(query.positions)[:, None]) | (not config.causal)
    even = float(shares((sees / sees.sum(axis=1, keepdims=True))[None]).sum())
    return HeadSearch(tokens.labels, query, keys, even, sorted(heads, key=lambda h: -h.weight))


def occurrences(tokens: Tokens, name: str) -> list[Occurrence]:
    """In any case, and in order. "John@6" is only the one that has the token at position 6."""
    word, found = name, _positions_of(tokens, name)
    if not found and (chosen := re.fullmatch(r"(.+)@(\d{1,9})", name, re.S)):
        word, every = chosen[1], _positions_of(tokens, chosen[1])
        found = [positions for positions in every if int(chosen[2]) in positions]
        if every and not found:
            places = ", ".join(str(positions[0]) for positions in every[:10])
            raise UsageError(f"{word!r} is not at position {chosen[2]}, but at {places}.")
    return [Occurrence(word.strip() or word, at) for at in found or [tokens.find(word)]]


def _positions_of(tokens: Tokens, word: str) -> list[list[int]]:
    """`Tokens.find` gives one occurrence, so each is blanked out in turn."""
    found: list[list[int]] = []
    characters = list(tokens.text)
    while True:
        try:
            found.append(replace(tokens, text="".join(characters), labels=[]).find(word))
        except UsageError:  # if it is no word of the text, it may be a token, such as [CLS]
            return sorted(found) or [[i] for i, label in enumerate(tokens.labels) if label == word]
        for start, end in filter(None, (tokens.spans[at] for at in found[-1])):
            characters[start:end] = " " * (end - start)
