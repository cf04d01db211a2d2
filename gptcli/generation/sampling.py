"""From logits to the next token. The filters run in the same order as in transformers."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gptcli.arrays import Array, Ids, among_largest
from gptcli.errors import UsageError
from gptcli.model.probabilities import softmax


@dataclass(frozen=True)
class Distribution:
    """The tokens that can still be drawn."""

    ids: Ids
    probabilities: Array  # sum to 1
    kept: dict[str, int]  # each filter that ran, and how many tokens it left

    def over(self, vocabulary: int) -> Array:
        """Every token's probability, which is 0 if a filter removed it."""
        probabilities = np.zeros(vocabulary)
        probabilities[self.ids] = self.probabilities
        return probabilities

    def draw(self, random: np.random.Generator) -> int:
        edges = self.probabilities.cumsum()
        return int(self.ids[edges.searchsorted(random.random() * edges[-1], side="right")])


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.8  # 0 always takes the likeliest token
    top_k: int = 40  # 0 is off
    top_p: float = 1.0
    min_p: float = 0.0
    repeat_penalty: float = 1.0

    def __post_init__(self) -> None:
        rules = {  # written so that NaN breaks each one
            "--temperature must be 0 or more": 0 <= self.temperature < math.inf,
            "--top-k must be 0 (off) or more": self.top_k >= 0,
            "--top-p must be between 0 and 1": 0 <= self.top_p <= 1,
            "--min-p must be between 0 and 1": 0 <= self.min_p <= 1,
            "--repeat-penalty must be between 0.01 and 100 (1 is off)": 0.01
            <= self.repeat_penalty
            <= 100,
        }
        for rule, holds in rules.items():
            if not holds:
                raise UsageError(f"{rule}.")

    @np.errstate(over="ignore")
    def distribution(self, logits: Array, seen: Collection[int] = ()) -> Distribution:
        """`logits` is [vocab]; `seen` holds the tokens so far, for the penalty."""
        if self.repeat_penalty != 1 and seen:
            logits, repeats = logits.astype(np.float64), list(set(seen))
            penalty = np.where(logits[repeats] > 0, 1 / self.repeat_penalty, self.repeat_penalty)
            logits[repeats] *= penalty
        best = int(logits.argmax())
        if self.temperature == 0:
            return Distribution(np.array([best]), np.ones(1), {"greedy": 1})

        kept = {}
        if 0 < self.top_k < len(logits):  # temperature keeps the order, so this can come first
            ids = among_largest(logits, self.top_k)
            kept["top-k"] = len(ids)
        else:
            ids = np.arange(len(logits))
        probabilities = softmax((logits[ids].astype(np.float64) - logits[best]) / self.temperature)
        if self.top_p < 1:
            # The likeliest tokens, until together they reach top_p.
            order = np.argsort(-probabilities)
            order = order[: np.searchsorted(np.cumsum(probabilities[order]), self.top_p) + 1]
            ids, probabilities, kept["top-p"] = ids[order], probabilities[order], len(order)
        if self.min_p > 0:
            likely = probabilities >= self.min_p * probabilities.max()
            ids, probabilities, kept["min-p"] = (
                ids[likely],
                probabilities[likely],
                int(likely.sum()),
            )
        return Distribution(ids, probabilities / probabilities.sum(), kept)
