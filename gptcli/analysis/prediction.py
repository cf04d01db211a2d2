"""What comes next, and what do temperature and the filters do to the probabilities?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from gptcli.arrays import Array, largest
from gptcli.checkpoint.loading import Checkpoint
from gptcli.generation.sampling import Sampling
from gptcli.result import Result
from gptcli.running.vectors import vector_for_each
from gptcli.text.tokens import Tokens

UNFILTERED = Sampling(temperature=1.0, top_k=0)
_TEXTS_AT_ONCE = 1024  # sorted by length together
_LOGIT_ROWS = 128  # a large vocabulary makes each row of logits 200 KB or more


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
class NextTokens:
    temperature: float
    candidates: list[Candidate]
    removed: list[Removal]
    entropy_bits: float


@dataclass(frozen=True)
class Prediction(Result):
    tokens: Tokens
    tables: list[NextTokens]  # one for each temperature, with the same candidates

    @property
    def candidates(self) -> list[Candidate]:
        return self.tables[0].candidates


def predict(
    model: Checkpoint,
    texts: Sequence[str],
    samplings: Sequence[Sampling] = (UNFILTERED,),
    top: int = 10,
) -> Iterator[Prediction]:
    model.require_decoder()
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = model.read_each(texts[start : start + _TEXTS_AT_ONCE])
        rows = [tokens.ids for tokens in batch]
        streams = vector_for_each(model.transformer, rows, lambda _, x: x[:, -1].copy())
        parts = np.split(streams, range(_LOGIT_ROWS, len(batch), _LOGIT_ROWS))
        for tokens, logits in zip(
            batch, chain.from_iterable(map(model.logits, parts)), strict=True
        ):
            yield Prediction(
                tokens, [next_tokens(model, logits, tokens.ids, s, top) for s in samplings]
            )


def next_tokens(
    model: Checkpoint, logits: Array, seen: Sequence[int], sampling: Sampling, top: int
) -> NextTokens:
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
    return NextTokens(
        sampling.temperature, candidates, removed, abs(float(possible @ np.log2(possible)))
    )
