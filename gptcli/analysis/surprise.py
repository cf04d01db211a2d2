"""How surprising is a text to a model, token by token and word by word?"""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.cpu.threads import team
from gptcli.errors import UsageError
from gptcli.limits import require_memory
from gptcli.model.parameters import count_parameters
from gptcli.result import Result
from gptcli.running.scoring import losses, windows
from gptcli.text.lines import described
from gptcli.text.tokens import Tokens

_BYTES_A_CHARACTER = 50
_CONTEXT_TEST_WORK = 1e11  # parameters × tokens for each window size: about two seconds


@dataclass(frozen=True)
class WordScore:
    word: str
    tokens: list[str]
    bits: float | None  # None if it holds the first token, which nothing predicts


@dataclass(frozen=True)
class ContextUse:
    tokens: int  # the same ones are scored at each window size
    windows: list[int]
    losses: list[float]


@dataclass(frozen=True)
class Score(Result):
    model: str
    tokens: Tokens
    losses: Array  # in nats, for each token after the first
    window: int
    by_position: ContextUse | None = None

    @cached_property
    def loss(self) -> float:
        return float(self.losses.mean(dtype=np.float64))

    @property
    def perplexity(self) -> float:
        return math.exp(min(self.loss, 700))

    @cached_property
    def bits_per_byte(self) -> float:
        """Over the text after the first token. Unlike the loss, it compares across tokenizers."""
        _, unscored = self.tokens.spans[0] or (0, 0)
        text = self.tokens.text
        while unscored < len(text) and unicodedata.combining(text[unscored]):
            unscored += 1  # an accent goes with its letter
        size = len(unicodedata.normalize("NFC", text[unscored:] or text).encode())
        return self.loss * len(self.losses) / math.log(2) / size

    def words(self) -> Iterator[WordScore]:
        for word in self.tokens.words():
            if word.start is not None:
                first, count = [*word.positions, 1][0], len(word.positions)
                nats = sum(self.losses[first - 1 : first - 1 + count].tolist())
                labels = self.tokens.labels[first : first + count]
                yield WordScore(word.text, labels, nats / math.log(2) if first else None)


def score(
    model: Checkpoint, texts: Sequence[str], window: int | None = None, *, lone: bool = False
) -> list[Score]:
    """A text longer than the window is scored in consecutive windows.

    With `lone`, a text of one token is scored after a start token instead of being refused.
    """
    model.require_decoder()
    if (window := window or model.config.context) > model.config.context:
        raise UsageError(f"--window must be between 1 and the context, {model.config.context:,}.")
    size = _BYTES_A_CHARACTER * sum(map(len, texts))
    require_memory(size, "A score for each token of this text", "Score it in parts.")
    split = model.tokenizer.split_many(texts)
    for index, tokens in enumerate(split):
        if len(tokens) == 1 and lone and (start := model.tokenizer.start_id) is not None:
            ids = [start, *tokens.ids]
            split[index] = Tokens(
                tokens.text, ids, model.tokenizer.labels(ids), [None, *tokens.spans]
            )
        elif len(tokens) < 2:
            raise UsageError(
                f"Nothing predicts a first token, and {described(tokens.text)} has no second. "
                "Give more text, or add --bos."
            )
    cut = [windows(np.array(tokens.ids, np.int32), window) for tokens in split]
    scored = iter(_losses(model, [row for rows in cut for row in rows]))
    return [
        Score(model.name, tokens, np.concatenate(list(islice(scored, len(rows)))), window)
        for tokens, rows in zip(split, cut, strict=True)
    ]


def context_use(model: Checkpoint, whole: Score) -> ContextUse:
    """Score the same tokens in windows of 1, 2, 4, ..., so that only the context differs."""
    count = max(min(whole.window, 1024), int(_CONTEXT_TEST_WORK / count_parameters(model.config)))
    ids = np.array(whole.tokens.ids[: count + 1])
    widest = min(whole.window, len(ids) - 1)
    sizes = [2**power for power in range((widest - 1).bit_length())]
    scored = np.concatenate(
        [
            *_losses(model, [w for size in sizes for w in windows(ids, size)]),
            whole.losses[: len(ids) - 1],
        ]
    )
    means = scored.reshape(len(sizes) + 1, -1).mean(axis=1)
    return ContextUse(len(ids) - 1, [*sizes, widest], means.tolist())


def _losses(model: Checkpoint, rows: list[Ids]) -> list[Array]:
    tokens = sum(map(len, rows))
    transformer = (model.resident() if tokens > 256 and len(rows) > 1 else model).transformer
    with team(at_most=max(min(len(rows), tokens // 2048), 1)) as workers:
        return losses(transformer, rows, workers)
