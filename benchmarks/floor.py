"""The least time that a job could take here: its arithmetic or its reading, whichever is slower."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from measure import script


@dataclass(frozen=True)
class Work:
    """What a command cannot avoid doing to each text."""

    passes: int = 1  # a backward pass counts as one, or as two if it is for the weights too
    logits: Literal["none", "last", "all"] = "last"
    new_tokens: int = 0  # after the first


@dataclass(frozen=True)
class Floor:
    gflops: float
    bandwidth: float  # GB/s
    blocks: int  # parameters
    output: int  # parameters of the output table
    bytes_each: int
    attention: int  # operations for one token to attend to one other, in all layers
    cache: int  # bytes for a token
    context: int
    causal: bool

    def seconds(self, work: Work, texts: int, length: float) -> float:
        logits = {"none": 0, "last": 1, "all": length}[work.logits]
        reading = self._pass(texts, length, length / 2 if self.causal else length, logits)
        return work.passes * reading + work.new_tokens * self.step(
            texts, length + work.new_tokens / 2
        )

    def step(self, texts: int, seen: float) -> float:
        """One new token for each text."""
        return self._pass(texts, 1, seen, 1)

    def _pass(self, texts: int, tokens: float, seen: float, logits: float) -> float:
        each = tokens * (2 * self.blocks + self.attention * seen) + 2 * self.output * logits
        read = self.bytes_each * (self.blocks + self.output * bool(logits))
        read += texts * seen * self.cache
        return max(texts * each / self.gflops, read / self.bandwidth) / 1e9


@cache
def limits() -> dict[str, float]:
    """The best of several tries, since a slow minute would flatter every share."""
    tries = [script("ours", "limits").json for _ in range(5)]
    return {key: max(each[key] for each in tries) for key in tries[0]}


def floor_of(model: object) -> Floor:
    return Floor(**limits(), **script("calls", "sizes", model).json)
