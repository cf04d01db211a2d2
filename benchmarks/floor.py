"""The least time that a job could take here: its arithmetic or its reading, whichever is slower."""

from dataclasses import dataclass
from typing import Literal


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

    def seconds(self, work: Work, texts: int, length: float) -> float:
        logits = {"none": 0, "last": 1, "all": length}[work.logits]
        reading = self._pass(texts, length, length / 2, logits)
        return work.passes * reading + work.new_tokens * self._pass(texts, 1, length, 1)

    def _pass(self, texts: int, tokens: float, seen: float, logits: float) -> float:
        each = tokens * (2 * self.blocks + self.attention * seen) + 2 * self.output * logits
        read = self.bytes_each * (self.blocks + self.output * bool(logits))
        read += texts * seen * self.cache
        return max(texts * each / self.gflops, read / self.bandwidth) / 1e9
