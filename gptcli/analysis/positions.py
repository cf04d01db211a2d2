"""What do position vectors look like, and why does RoPE see only distance?"""

from dataclasses import dataclass

import numpy as np

from gptcli.analysis.geometry import unit
from gptcli.arrays import Array
from gptcli.engine.ops import widened
from gptcli.errors import GptError, UsageError
from gptcli.model.config import Rope
from gptcli.model.positions import rope_frequencies, rope_rotations, rotate, sinusoids
from gptcli.model.transformer import Transformer
from gptcli.result import Result

MOST_VALUES = 20_000_000
_USUAL_CONTEXT = 1024  # of a model that has more


@dataclass(frozen=True)
class Shift:
    """The score of one fixed q and k, placed at two positions."""

    query_position: int
    key_position: int
    score: float


@dataclass(frozen=True)
class PositionCode(Result):
    kind: str
    encoding: Array  # [position, dimension]; for RoPE, the cos and sin of each pair's angle
    shifts: list[Shift]  # RoPE only

    def similarity(self, positions: Array) -> Array:
        """The cosine between each two of these positions."""
        vectors = unit(self.encoding[positions])
        return vectors @ vectors.T


def model_positions(model: Transformer, context: int | None = None) -> PositionCode:
    config = model.config
    if config.positions == "none":
        raise GptError("This model has no positions. Try --kind sinusoidal or --kind rope.")
    context = context or min(config.context, _USUAL_CONTEXT)
    if config.positions == "learned":
        if context > config.context:
            raise UsageError(
                f"--context must be at most {config.context:,}: the model learned no more."
            )
        table = model.weights["pos_embed.weight"][config.first_position :]
        return PositionCode("learned", widened(table[:context]), [])
    width = config.head_width if config.positions == "rope" else config.width
    return fixed_positions(config.positions, width, context, config.rope)


def fixed_positions(kind: str, width: int, context: int, rope: Rope | None = None) -> PositionCode:
    if width * context > MOST_VALUES:
        raise UsageError(f"--width times --context must be at most {MOST_VALUES:,}.")
    if kind == "sinusoidal":
        return PositionCode(kind, sinusoids(np.arange(context), width), [])
    if width % 2:
        raise UsageError("Rotary positions turn pairs of numbers, so --width must be even.")
    frequencies = rope_frequencies(rope or Rope(), width)
    q, k = np.random.default_rng(0).standard_normal((2, width), np.float32)

    def score(query: int, key: int) -> Shift:
        rotations = rope_rotations(np.array([query, key]), frequencies)
        return Shift(query, key, float(rotate(q, rotations[0]) @ rotate(k, rotations[1])))

    shifts = [score(start + gap, start) for gap in (1, 3, 10) for start in (0, 5, 20, 100)]
    return PositionCode(
        kind, rope_rotations(np.arange(context), frequencies).view(np.float32), shifts
    )
