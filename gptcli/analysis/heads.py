"""Which heads do known jobs? Measured on random tokens that repeat, where only copying helps."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gptcli.analysis.random_tokens import common_tokens
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError
from gptcli.model.probabilities import cross_entropy
from gptcli.model.taps import Look
from gptcli.model.transformer import forward, unembed
from gptcli.result import Result
from gptcli.text.tokenizer import Tokenizer

BEHAVIOURS = ("previous_token", "duplicate_token", "induction", "first_token")
_LENGTH, _TEXTS = 50, 3


@dataclass(frozen=True)
class HeadScore:
    """The mean attention that a head pays to each place."""

    layer: int
    head: int
    previous_token: float
    duplicate_token: float  # this same token, the first time round
    induction: float  # the token that followed it then
    first_token: float


@dataclass(frozen=True)
class HeadScores(Result):
    heads: list[HeadScore]
    length: int
    first_loss: float | None  # on the random tokens; None for an encoder
    repeat_loss: float | None  # on their repetition: low only if the model copies


def opening_id(tokenizer: Tokenizer) -> int:
    """The token to put first, where an experiment makes up its own rows."""
    return (tokenizer.encode("") or [tokenizer.start_id or 0])[0]


def score_heads(model: Checkpoint, seed: int = 0) -> HeadScores:
    config, tokenizer = model.config, model.tokenizer
    ordinary = common_tokens(tokenizer)
    if (length := min(_LENGTH, (config.context - 1) // 2, len(ordinary))) < 2:
        raise GptError(
            "Finding these heads takes a context of 5 tokens or more, and 2 in the vocabulary."
        )
    random = np.random.default_rng(seed)
    once = np.stack([random.choice(ordinary, length, replace=False) for _ in range(_TEXTS)])
    ids = np.hstack([np.full((_TEXTS, 1), opening_id(tokenizer)), once, once])
    later, repeated = np.arange(1, 2 * length + 1), np.arange(length + 1, 2 * length + 1)
    heads: list[HeadScore] = []

    def measure(layer: int, pattern: Array) -> None:
        places = [  # (queries, keys), in the order of BEHAVIOURS
            (later, later - 1),
            (repeated, repeated - length),
            (repeated, repeated - length + 1),
            (later, 0 * later),
        ]
        scores = np.array([pattern[:, :, q, k].mean(axis=(0, 2)) for q, k in places]).T
        heads.extend(HeadScore(layer, head, *row) for head, row in enumerate(scores.tolist()))

    taps = {f"blocks.{n}.attn.pattern": Look(partial(measure, n)) for n in range(config.layers)}
    stream = forward(model.transformer, ids, taps=taps)
    if not config.predicts:
        return HeadScores(heads, length, None, None)
    losses = cross_entropy(unembed(model.transformer, stream[:, :-1]), ids[:, 1:])
    return HeadScores(
        heads, length, float(losses[:, :length].mean()), float(losses[:, length + 1 :].mean())
    )
