"""What happens to a text at each stage of the forward pass?"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gptcli.analysis.explanation import (
    distance_table,
    head_activations,
    head_bias,
    keys_seen,
    of_head,
    pattern_rows,
)
from gptcli.analysis.whole_pass import MOST_VALUES, WholePass, too_large, values_in, whole_pass
from gptcli.arrays import Array, largest
from gptcli.checkpoint.loading import Checkpoint, as_batch
from gptcli.errors import check_index
from gptcli.model.config import Config
from gptcli.model.probabilities import softmax
from gptcli.model.taps import Look, activation_names, shape_of
from gptcli.model.transformer import final_norm, forward
from gptcli.result import Result

_SAMPLE = 8


@dataclass(frozen=True)
class Stage:
    name: str
    shape: list[int]
    values: list[
        float
    ]  # the first few, at the position followed (in head 0, from its window's start)


@dataclass(frozen=True)
class Trace(Result):
    tokens: list[str]
    ids: list[int]
    position: int
    layer: int  # the one that is shown in full; of the others, only the output is
    stages: list[Stage]
    prediction: list[tuple[str, float]]  # empty for an encoder
    config: Config
    whole: WholePass | None  # every number, if it was kept


def trace(
    model: Checkpoint,
    text: str,
    layer: int = 0,
    position: int | None = None,
    whole: bool | None = False,
) -> Trace:
    """`whole` keeps every number too. None does so if they are not too many."""
    config, tokens = model.config, model.read(text)
    check_index("layer", layer, config.layers)
    count = len(tokens)
    position = check_index("position", count - 1 if position is None else position, count)
    fits = values_in(config, count) <= MOST_VALUES
    if whole and not fits:
        raise too_large(config, count)
    stages = [Stage("ids", [count], list(tokens.ids[:_SAMPLE]))]

    shown = (f"blocks.{layer}.", "embed", "pos_embed", "ln_")
    names = [n for n in activation_names(config) if n.startswith(shown) or n.endswith("resid_post")]
    rows: dict[str, Array] = {}
    qkv = dict.fromkeys(head_activations(config, layer), np.empty(0))

    def record(name: str, activation: Array) -> None:
        rows[name] = activation[0, position].ravel()[:_SAMPLE].copy()
        if name in qkv:
            qkv[name] = activation[0]

    def record_row(name: str, one_row: Array) -> Array:
        row = np.pad(one_row[0], (0, count - one_row.shape[1])) if "pattern" in name else one_row[0]
        rows[f"blocks.{layer}.{name}"] = row[keys_seen(config, layer, position, count).start :][
            :_SAMPLE
        ]
        return one_row

    # One row of attention is worked out apart, so that no whole pattern is ever held.
    taps = {n: Look(partial(record, n)) for n in names if not n.endswith(("pattern", "scores"))}
    stream = forward(model.transformer, as_batch(tokens.ids), taps=taps)
    final_norm(model.transformer, stream, taps)
    followed = range(position, position + 1)
    bias = head_bias(distance_table(model), 0, followed, count)
    pattern_rows(config, layer, of_head([*qkv.values()], 0), followed, bias, record_row)
    for name in names:
        stages.append(Stage(name, shape := shape_of(config, name, count), rows[name].tolist()))
        if name.endswith("attn.z"):
            stages.append(
                Stage(f"{name} (joined)", [count, shape[1] * shape[2]], stages[-1].values)
            )

    prediction: list[tuple[str, float]] = []
    if config.predicts:
        logits = model.logits(stream[0, position])
        probabilities, best = softmax(logits), largest(logits, _SAMPLE)
        stages.append(Stage("logits", [count, len(logits)], logits[best].tolist()))
        stages.append(Stage("probabilities", [count, len(logits)], probabilities[best].tolist()))
        prediction = list(
            zip(model.tokenizer.labels(best), probabilities[best].tolist(), strict=True)
        )
    kept = whole_pass(model, tokens.ids) if fits and whole is not False else None
    return Trace(tokens.labels, tokens.ids, position, layer, stages, prediction, config, kept)
