"""The logit lens: what would the model predict if it stopped after each layer?"""

from dataclasses import dataclass

import numpy as np

from gptcli.analysis.activations import activations
from gptcli.analysis.contrast import Target
from gptcli.analysis.masked import read_masked, token_at
from gptcli.arrays import Array, largest
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import check_index, note
from gptcli.model.config import Config
from gptcli.model.probabilities import softmax
from gptcli.result import Result


@dataclass(frozen=True)
class Guess:
    token: str
    id: int
    probability: float


@dataclass(frozen=True)
class LensLayer:
    layer: int
    candidates: list[Guess]
    target_probability: float
    target_rank: int  # 1 is the likeliest


@dataclass(frozen=True)
class Lens(Result):
    tokens: list[str]
    position: int
    target: str  # followed through the layers: by default, the model's final answer
    layers: list[LensLayer]
    causal: bool = True  # an encoder predicts the token at the position, and not the one after it

    @property
    def settled(self) -> int | None:
        """The layer from which the target stays first."""
        last_doubt = max((each.layer for each in self.layers if each.target_rank > 1), default=-1)
        return last_doubt + 1 if last_doubt + 1 < len(self.layers) else None


def stream_names(config: Config) -> list[str]:
    return [f"blocks.{layer}.resid_post" for layer in range(config.layers)]


def lens(
    model: Checkpoint,
    text: str,
    position: int | None = None,
    target: str | int | None = None,
    top: int = 5,
) -> Lens:
    if model.config.mlm_head:
        return _masked_lens(model, text, position, target, top)
    model.require_decoder()
    tokens = model.read(text)
    position = check_index(
        "position", len(tokens) - 1 if position is None else position, len(tokens)
    )
    _, end = tokens.spans[position] or (0, 0)
    named = None if target is None else Target(model, text[:end], target)
    kept = activations(model, tokens.ids[: position + 1], stream_names(model.config))
    streams = np.stack([stream[-1] for stream in kept.values()])
    followed = named.token(streams[-1]) if named else None
    return read_streams(model, tokens.labels, position, model.logits(streams), followed, top)


def _masked_lens(
    model: Checkpoint, text: str, position: int | None, target: str | int | None, top: int
) -> Lens:
    tokens, masks = read_masked(model, text, needed=position is None)
    if position is None and len(masks) > 1:
        listed = ", ".join(map(str, masks))
        note(f"The masks are at positions {listed}. This is the first: --position chooses another.")
    position = check_index("position", masks[0] if position is None else position, len(tokens))
    followed = None if target is None else token_at(model, tokens, position, target)
    kept = activations(model, tokens.ids, stream_names(model.config))  # later words count too
    logits = model.logits(np.stack([stream[position] for stream in kept.values()]))
    return read_streams(model, tokens.labels, position, logits, followed, top)


def read_streams(
    model: Checkpoint, labels: list[str], position: int, logits: Array, target: int | None, top: int
) -> Lens:
    """`logits` is [layer, vocab]: each layer's stream through the final norm and output layer."""
    probabilities = softmax(logits)
    target = int(probabilities[-1].argmax()) if target is None else target
    layers = []
    for layer, row in enumerate(probabilities):
        ids = largest(row, top).tolist()
        guesses = list(map(Guess, model.tokenizer.labels(ids), ids, row[ids].tolist()))
        rank = int((logits[layer] > logits[layer, target]).sum()) + 1
        layers.append(LensLayer(layer, guesses, float(row[target]), rank))
    return Lens(labels, position, model.tokenizer.labels([target])[0], layers, model.config.causal)
