"""What happens to a text at each stage of the forward pass?"""

from dataclasses import dataclass
from functools import partial

from gptcli.analysis.attention import require_pattern_fits
from gptcli.checkpoint.loading import Model, as_batch
from gptcli.errors import check_index
from gptcli.generation.sampling import largest
from gptcli.model.arrays import Array
from gptcli.model.ops import softmax
from gptcli.model.taps import activation_names
from gptcli.model.transformer import final_norm, forward

_SAMPLE = 8


@dataclass(frozen=True)
class Stage:
    name: str
    shape: list[int]
    values: list[float]  # the first few, at the position followed (and in head 0)


@dataclass(frozen=True)
class Trace:
    tokens: list[str]
    ids: list[int]
    position: int
    layer: int  # the one that is shown in full; of the others, only the output is
    stages: list[Stage]
    prediction: list[tuple[str, float]]  # empty for an encoder


def trace(model: Model, text: str, layer: int = 0, position: int | None = None) -> Trace:
    config, tokens = model.config, model.read(text)
    check_index("layer", layer, config.layers)
    count = len(tokens)
    position = check_index("position", count - 1 if position is None else position, count)
    require_pattern_fits(config, count)
    stages = [Stage("ids", [count], list(tokens.ids[:_SAMPLE]))]

    def record(name: str, activation: Array) -> Array:
        x = activation[0]
        row = x[0, position] if name.endswith(("pattern", "scores")) else x[position].ravel()
        if name.endswith("scores") and config.causal:
            row = row[: position + 1]
        stages.append(Stage(name, list(x.shape), row[:_SAMPLE].tolist()))
        if name.endswith("attn.z"):
            stages.append(Stage(f"{name} (joined)", [count, len(row)], stages[-1].values))
        return activation

    shown = (f"blocks.{layer}.", "embed", "pos_embed", "ln_")
    names = [n for n in activation_names(config) if n.startswith(shown) or n.endswith("resid_post")]
    taps = {name: partial(record, name) for name in names}
    stream = forward(model.transformer, as_batch(tokens.ids), taps=taps)
    final_norm(model.transformer, stream, taps)

    prediction: list[tuple[str, float]] = []
    if config.predicts:
        logits = model.logits(stream[0, position])
        odds, best = softmax(logits.copy()), largest(logits, _SAMPLE)
        stages.append(Stage("logits", [count, len(logits)], logits[best].tolist()))
        stages.append(Stage("probabilities", [count, len(logits)], odds[best].tolist()))
        prediction = list(zip(model.tokenizer.labels(best), odds[best].tolist(), strict=True))
    return Trace(tokens.labels, tokens.ids, position, layer, stages, prediction)
