"""Everything that a forward pass computes, kept so that a reader can go through it."""

import math
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.activations import activations
from gptcli.arrays import Array, largest
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError
from gptcli.model.config import Config
from gptcli.model.probabilities import softmax
from gptcli.model.taps import activation_names, shape_of

MOST_VALUES = 20_000_000
_NAMED = 50  # of the likeliest next tokens


@dataclass(frozen=True)
class WholePass:
    activations: dict[str, Array]  # by name, each without its batch axis
    # The rest is empty for a model that does not predict.
    likeliest: list[list[str]]  # [position, rank]
    lens: list[list[tuple[str, float]]]  # [layer, position]: its best guess, and how sure it is


def values_in(config: Config, tokens: int) -> int:
    return sum(math.prod(shape_of(config, name, tokens)) for name in activation_names(config))


def too_large(config: Config, tokens: int) -> GptError:
    most = next(count for count in range(tokens + 1) if values_in(config, count + 1) > MOST_VALUES)
    return GptError(
        f"The whole pass over {tokens:,} tokens has {values_in(config, tokens):,} numbers, and a "
        f"page holds {MOST_VALUES:,}. With this model, that is {most:,} tokens. "
        "Shorten the text, or save as .svg."
    )


def whole_pass(model: Checkpoint, ids: list[int]) -> WholePass:
    config = model.config
    kept = dict(activations(model, ids, list(activation_names(config))))
    if not config.predicts:
        return WholePass(kept, [], [])
    kept["logits"] = kept["logits"][:, : model.tokenizer.vocab_size]
    likeliest = [model.tokenizer.labels(largest(row, _NAMED)) for row in kept["logits"]]
    lens = []
    for layer in range(config.layers):
        probabilities = softmax(model.logits(kept[f"blocks.{layer}.resid_post"]))
        guesses = model.tokenizer.labels(probabilities.argmax(axis=1))
        lens.append(list(zip(guesses, np.max(probabilities, axis=1).tolist(), strict=True)))
    return WholePass(kept, likeliest, lens)
