"""What comes next or fills a gap, and what do temperature and the filters do to its chances?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from gptcli.analysis.masked import read_masked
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
class Gap:
    """An encoder's guesses for one mask. It makes each without knowing its guess for another."""

    position: int
    tables: list[NextTokens]

    @property
    def candidates(self) -> list[Candidate]:
        return self.tables[0].candidates


@dataclass(frozen=True)
class Prediction(Result):
    tokens: Tokens
    tables: list[NextTokens]  # one for each temperature, with the same candidates
    masks: Sequence[Gap] = ()  # for an encoder; `tables` are then those of the first

    @property
    def candidates(self) -> list[Candidate]:
        return self.tables[0].candidates


def predict(
    model: Checkpoint,
    texts: Sequence[str],
    samplings: Sequence[Sampling] = (UNFILTERED,),
    top: int = 10,
) -> Iterator[Prediction]:
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = _questions(model, texts[start : start + _TEXTS_AT_ONCE])
        rows = _logits(model, batch)
        for tokens, positions in batch:
            gaps = [
                Gap(at, [next_tokens(model, logits, tokens.ids, s, top) for s in samplings])
                for at, logits in zip(positions, rows, strict=False)
            ]
            yield Prediction(tokens, gaps[0].tables, gaps if model.config.mlm_head else ())


def _questions(model: Checkpoint, texts: Sequence[str]) -> list[tuple[Tokens, list[int]]]:
    """A decoder predicts at the last token, and an encoder at each mask."""
    if model.config.mlm_head:
        return [read_masked(model, text) for text in texts]
    model.require_decoder()
    return [(tokens, [len(tokens) - 1]) for tokens in model.read_each(texts)]


def _logits(model: Checkpoint, batch: list[tuple[Tokens, list[int]]]) -> Iterator[Array]:
    """[vocab] for each position of each text, in order."""
    found: dict[int, Array] = {}

    def keep(group: list[int], streams: Array) -> Array:
        for index, padded in zip(group, streams, strict=True):
            tokens, positions = batch[index]
            found[index] = padded[-len(tokens) :][positions]
        return np.empty((len(group), 0))  # texts differ in how many they have, so none is returned

    vector_for_each(model.transformer, [tokens.ids for tokens, _ in batch], keep)
    streams = np.concatenate([found[index] for index in range(len(batch))])
    parts = np.split(streams, range(_LOGIT_ROWS, len(streams), _LOGIT_ROWS))
    return chain.from_iterable(map(model.logits, parts))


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
