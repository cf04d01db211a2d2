"""The token that a user names as a target, and the quantity that `why` and `patch` explain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.ops import widened
from gptcli.errors import UsageError, check_index, note
from gptcli.model.transformer import final_norm, output_table, readout
from gptcli.text.words import continuations


class Target:
    """A name for the token after a text. Which token it is depends on the model's run."""

    def __init__(self, model: Checkpoint, text: str, name: str | int) -> None:
        model.require_decoder()
        self._model, self._name = model, name
        if isinstance(name, int):
            self._spellings = [[check_index("token", name, model.tokenizer.vocab_size)]]
        else:
            self._spellings = continuations(model.tokenizer, text, name)

    def token(self, stream: Array, say: Callable[[str], None] = note) -> int:
        """The first token of its likelier spelling. `stream` is [width], at the text's end."""
        logits = final_norm(self._model.transformer, stream) @ self._rows().T
        ids = self._spellings[int(logits.argmax())]
        if len(ids) > 1:
            labels = self._model.tokenizer.labels(ids)
            advice = " End the text with a space to see the next." * labels[0].isspace()
            say(f"{self._name!r} would follow as {labels}, so the first stands for it.{advice}")
        return ids[0]

    def _rows(self) -> Array:
        return widened(output_table(self._model.transformer)[[ids[0] for ids in self._spellings]])


@dataclass(frozen=True)
class Contrast:
    """One token's logit, or its lead over another's."""

    target: str
    versus: str | None
    ids: list[int]
    direction: Array  # [width]: the target's row of the output layer, minus the other's
    bias: float = 0.0  # the same of its bias, if it has one
    position: int = -1  # of the token whose stream is read

    def measure(self, model: Checkpoint, stream: Array) -> Array:
        """[..., width] → [...]. Only the two rows are used, not the whole vocabulary."""
        return np.asarray(readout(model.transformer, stream) @ self.direction + self.bias)


def targets(
    model: Checkpoint, text: str, target: str | int, versus: str | int | None
) -> list[Target]:
    return [Target(model, text, name) for name in (target, versus) if name is not None]


def contrast(
    model: Checkpoint, named: list[Target], stream: Array, say: Callable[[str], None] = note
) -> Contrast:
    ids = [target.token(stream, say) for target in named]
    return contrast_of(model, ids)


def contrast_of(model: Checkpoint, ids: list[int], position: int = -1) -> Contrast:
    labels = model.tokenizer.labels(ids)
    if len(set(ids)) < len(ids):
        raise UsageError(f"--target and --versus start with the same token, {labels[0]!r}.")
    rows = widened(output_table(model.transformer)[ids])
    stored = model.transformer.weights.get("unembed.bias")
    biases = [0.0, 0.0] if stored is None else widened(stored)[ids].tolist()
    if len(ids) == 1:
        return Contrast(labels[0], None, ids, rows[0], biases[0], position)
    return Contrast(labels[0], labels[1], ids, rows[0] - rows[1], biases[0] - biases[1], position)
