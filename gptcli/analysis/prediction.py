"""What comes next, and what do temperature and the filters do to the odds?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gptcli.checkpoint.loading import Model
from gptcli.fusion import compiled
from gptcli.generation.sampling import Sampling, largest
from gptcli.model.arrays import Array
from gptcli.model.batching import by_length, pad_left
from gptcli.model.transformer import forward
from gptcli.model.tuning import MANY_TEXTS
from gptcli.text.tokens import Tokens

UNFILTERED = Sampling(temperature=1.0, top_k=0)
_TEXTS_AT_ONCE = 64


@dataclass(frozen=True)
class Candidate:
    token: str
    id: int
    logit: float
    probability: float  # after the filters
    removed_by: str | None


@dataclass(frozen=True)
class Removal:
    filter: str
    tokens: int
    probability: float  # that they held at this temperature


@dataclass(frozen=True)
class Odds:
    temperature: float
    candidates: list[Candidate]
    removed: list[Removal]
    entropy_bits: float


@dataclass(frozen=True)
class Prediction:
    tokens: Tokens
    tables: list[Odds]  # one for each temperature, with the same candidates

    @property
    def candidates(self) -> list[Candidate]:
        return self.tables[0].candidates


def predict(
    model: Model, texts: Sequence[str], samplings: Sequence[Sampling] = (UNFILTERED,), top: int = 10
) -> Iterator[Prediction]:
    model.require_decoder()
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = [model.read(text) for text in texts[start : start + _TEXTS_AT_ONCE]]
        streams = np.empty((len(batch), model.config.width), np.float32)
        with compiled(len(texts) >= MANY_TEXTS):
            for group in by_length([tokens.ids for tokens in batch], 1024):
                ids, padding = pad_left([batch[index].ids for index in group])
                streams[group] = forward(model.transformer, ids, padding=padding)[:, -1]
        for tokens, logits in zip(batch, model.logits(streams), strict=True):
            yield Prediction(tokens, [odds(model, logits, tokens.ids, s, top) for s in samplings])


def odds(model: Model, logits: Array, seen: Sequence[int], sampling: Sampling, top: int) -> Odds:
    """The table for logits that are already known: no forward pass."""
    ranking = replace(UNFILTERED, repeat_penalty=sampling.repeat_penalty)
    unfiltered = replace(ranking, temperature=sampling.temperature or 1.0)
    found = {each: each.distribution(logits, seen) for each in {ranking, unfiltered, sampling}}
    before, after = found[unfiltered], found[sampling]
    final = after.over(len(logits))

    # Every filter keeps the likeliest tokens, so a token's rank tells which one removed it.
    removed, count, mass = [], len(logits), 1.0
    for name, kept in after.kept.items():
        left = float(np.partition(before.probabilities, -kept)[-kept:].sum())
        removed.append(Removal(name, count - kept, max(mass - left, 0.0)))
        count, mass = kept, left
    ids = largest(found[ranking].probabilities, top).tolist()
    candidates = [
        Candidate(label, token, float(logits[token]), float(final[token]), cause)
        for rank, (token, label) in enumerate(zip(ids, model.tokenizer.labels(ids), strict=True))
        for cause in [next((name for name, kept in after.kept.items() if rank >= kept), None)]
    ]
    possible = after.probabilities[after.probabilities > 0]
    return Odds(sampling.temperature, candidates, removed, abs(float(possible @ np.log2(possible))))
