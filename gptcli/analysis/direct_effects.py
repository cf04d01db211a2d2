"""What a direction in the residual stream does to the logits, if no later layer reacts to it."""

from dataclasses import dataclass, replace

import numpy as np

from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.ops import widened
from gptcli.model.transformer import Transformer, unembed


@dataclass(frozen=True)
class TokenEffect:
    token: str
    id: int
    effect: float


def through_norm(model: Transformer, name: str, directions: Array) -> Array:
    """[..., width] through the linear part of a norm: all but its division and its bias."""
    if model.config.norm == "layer":
        directions = directions - directions.mean(axis=-1, keepdims=True)
    return directions * gain(model, name)


def gain(model: Transformer, name: str) -> Array | float:
    weight = model.weights.get(f"{name}.weight")
    return 1.0 if weight is None else widened(weight)


def direct_logits(model: Checkpoint, directions: Array) -> Array:
    """[rows, width] → [rows, vocab], centred, since raising every logit changes nothing.

    The final norm would also divide them by the stream's size, which depends on the text.
    """
    transformer = model.transformer
    if model.config.final_norm:
        directions = through_norm(transformer, "ln_final", directions)
    bare = replace(transformer, config=replace(model.config, final_norm=False), edits={})
    logits = unembed(bare, np.ascontiguousarray(directions))[:, : model.tokenizer.vocab_size]
    centred: Array = logits - logits.mean(axis=1, keepdims=True)
    return centred


def strongest(model: Checkpoint, effects: Array, count: int, sign: int = 1) -> list[TokenEffect]:
    """Of one effect for each token: the highest, or with a negative sign the lowest."""
    ids = np.argsort(-sign * effects, kind="stable")[:count].tolist()
    labels = model.tokenizer.labels(ids)
    return [TokenEffect(x, i, float(effects[i])) for x, i in zip(labels, ids, strict=True)]
