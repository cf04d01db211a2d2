"""Switching off heads, MLPs and neurons: their outputs become zero, or their mean."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np

from gptcli.analysis.graph import heads_named, names_in
from gptcli.arrays import Array, Mask
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.cpu.threads import team
from gptcli.engine.policy import job
from gptcli.errors import UsageError, check_index
from gptcli.model.config import Config
from gptcli.model.taps import Look, Taps, shape_of
from gptcli.model.transformer import forward
from gptcli.running.batching import by_length, pad_left

Parts = Mapping[str, Mask]  # an activation's name → which of one token's numbers in it

_PART = re.compile(r"(\d{1,9})\.(\d{1,9}|\*)|mlp(\d{1,9})(?:\.(\d{1,9}))?")
_BATCH_TOKENS, _WINDOW = 512, 256  # the second is the texts that are sorted by length together


def parse_parts(config: Config, text: str) -> Parts:
    """ "9.9,9.*,mlp0,mlp3.1204": a head, a layer's heads, an MLP, a neuron."""
    parts: dict[str, Mask] = {}

    def mask(layer: str, site: str) -> Mask:
        name = f"blocks.{check_index('layer', int(layer), config.layers)}.{site}"
        return parts.setdefault(name, np.zeros(shape_of(config, name, 1)[1:], bool))

    for name in names_in(text):
        if not (match := _PART.fullmatch(name.lower())):
            raise UsageError(
                f"{name!r} cannot be ablated. Write LAYER.HEAD, as in 4.11; a layer's heads, as "
                "in 4.*; an MLP, as in mlp3; or a neuron, as in mlp3.120."
            )
        layer, head, mlp, neuron = match.groups()
        if layer:
            mask(layer, "attn.z")[heads_named(config, head)] = True
        elif neuron:
            mask(mlp, "mlp.post")[check_index("neuron", int(neuron), config.mlp_width)] = True
        else:
            mask(mlp, "mlp_out")[:] = True
    return parts


def ablation_taps(parts: Parts, means: Mapping[str, Array] | None = None) -> Taps:
    def replaced(kept: Array, filling: Array, activation: Array) -> Array:
        result: Array = activation * kept + filling
        return result

    return {
        name: partial(
            replaced, (~off).astype(np.float32), off * (means[name] if means else np.float32(0))
        )
        for name, off in parts.items()
    }


def mean_activations(model: Checkpoint, parts: Parts, texts: Iterable[str]) -> dict[str, Array]:
    """Over every token of the texts, all positions alike. A long text is run in pieces."""
    model = model.resident()
    depth = 1 + max(int(name.split(".")[1]) for name in parts)

    def sums(rows: list[list[int]]) -> tuple[int, dict[str, Array]]:
        ids, padding = pad_left(rows)
        real, found = np.ones(ids.shape, bool) if padding is None else ~padding, {}

        def add(name: str, activation: Array) -> None:
            found[name] = activation[real].sum(axis=0, dtype=np.float64)

        taps = {name: Look(partial(add, name)) for name in parts}
        forward(model.transformer, ids, padding=padding, taps=taps, depth=depth)
        return int(real.sum()), found

    tokens, totals = 0, {name: np.zeros(off.shape) for name, off in parts.items()}
    with job(model.config, _BATCH_TOKENS), team() as workers:
        for count, found in workers.map(sums, _batches(model, iter(texts))):
            tokens += count
            for name, total in totals.items():
                total += found[name]
    if not tokens:
        raise UsageError("--ablate-with has no text to take a mean over.")
    return {name: (total / tokens).astype(np.float32) for name, total in totals.items()}


def _batches(model: Checkpoint, texts: Iterator[str]) -> Iterator[list[list[int]]]:
    context = model.config.context
    while window := list(islice(texts, _WINDOW)):
        rows = [
            ids[start : start + context]
            for ids in model.tokenizer.encode_many(window)
            for start in range(0, len(ids), context)
        ]
        yield from ([rows[index] for index in group] for group in by_length(rows, _BATCH_TOKENS))
