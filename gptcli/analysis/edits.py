"""Changing a model for one run: switching parts off, steering it, stretching its positions."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gptcli.analysis.ablation import ablation_taps, mean_activations, parse_parts
from gptcli.analysis.activations import activations
from gptcli.analysis.graph import names_in
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import UsageError, check_index
from gptcli.model.config import Config
from gptcli.model.taps import Taps, chain
from gptcli.text.words import word_ids

Head = tuple[int, int]  # layer, head


def parse_heads(config: Config, text: str) -> list[Head]:
    """ "9.9,9.6" → [(9, 9), (9, 6)]."""
    heads = []
    for name in names_in(text):
        if not (match := re.fullmatch(r"(\d{1,9})\.(\d{1,9})", name)):
            raise UsageError(f"{name!r} is not a head. Write LAYER.HEAD, as in 4.11.")
        layer = check_index("layer", int(match[1]), config.layers)
        heads.append((layer, check_index("head", int(match[2]), config.heads)))
    return heads


def parse_sum(expression: str) -> list[tuple[int, str]]:
    """ "king - man + woman" → [(1, "king"), (-1, "man"), (1, "woman")]."""
    signed = expression.strip().replace("−", "-")
    # A hyphen inside a word is a minus only in a sum that is written with no spaces at all.
    sign = r"(?:^|\s)([+-])(?:\s+|$|(?=\w))" if " " in signed else r"([+-])"
    first, *rest = re.split(sign, signed)
    terms = [(1, first.strip())] if first else []
    terms += [
        (1 if s == "+" else -1, w.strip()) for s, w in zip(rest[::2], rest[1::2], strict=True)
    ]
    if not terms or not all(word for _, word in terms):
        raise UsageError(f'Cannot read {expression!r}. Write a sum such as "king - man + woman".')
    return terms


def edited(
    model: Checkpoint,
    ablate: str = "",
    ablate_with: Iterable[str] | None = None,
    steer: str | None = None,
    steer_layer: int | None = None,
    steer_strength: float = 1.0,
    rope_scale: float | None = None,
) -> Checkpoint:
    """The edits as the command line spells them."""
    if rope_scale is not None:
        model = stretched(model, rope_scale)
    if steer is not None:
        model = steered(model, steer, steer_layer, steer_strength)
    if not ablate:
        return model
    parts = parse_parts(model.config, ablate)
    if ablate_with is None:
        return _with_taps(model, ablation_taps(parts))
    model = model.resident()
    return _with_taps(model, ablation_taps(parts, mean_activations(model, parts, ablate_with)))


def ablated(model: Checkpoint, heads: Iterable[Head]) -> Checkpoint:
    """Zero the output of each head."""
    names = ",".join(f"{layer}.{head}" for layer, head in heads)
    return edited(model, names)


def steered(model: Checkpoint, expression: str, layer: int | None, strength: float) -> Checkpoint:
    """Add a signed sum of texts' vectors to the stream, at every position, before one layer.

    A text's vector is the stream there at its last token. It is read after a start token, because
    many models give the first position huge values that have nothing to do with its token.
    """
    if not abs(strength) <= 1e6:
        raise UsageError("--steer-strength must be between -1e6 and 1e6.")
    layers, tokenizer = model.config.layers, model.tokenizer
    layer = check_index("layer", layers // 2 if layer is None else layer, layers)
    name = f"blocks.{layer}.resid_pre"
    direction = np.zeros(model.config.width, np.float32)
    start = tokenizer.encode("")[:1] or [t for t in [tokenizer.start_id] if t is not None]
    for sign, text in parse_sum(expression):
        ids = start + word_ids(tokenizer, text)
        model.check_fits(text, len(ids))
        direction += sign * strength * activations(model, ids, [name])[name][-1]
    return _with_taps(model, {name: lambda stream: stream + direction})


def stretched(model: Checkpoint, factor: float) -> Checkpoint:
    """Slow every rotation by `factor`, so that a text that much longer spans the same angles."""
    config = model.config
    if config.positions != "rope":
        raise UsageError(
            f"--rope-scale needs rotary positions, and {model.name}'s are {config.positions}."
        )
    if not 0.01 <= factor <= 1000:
        raise UsageError("--rope-scale must be between 0.01 and 1000.")
    rope = replace(config.rope, stretch=config.rope.stretch * factor)
    config = replace(config, rope=rope, context=max(int(config.context * factor), 1))
    return replace(model, transformer=replace(model.transformer, config=config))


def _with_taps(model: Checkpoint, edits: Taps) -> Checkpoint:
    transformer = model.transformer
    return replace(model, transformer=replace(transformer, edits=chain(transformer.edits, edits)))
