"""Whom does each token look at?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gptcli.analysis.explanation import keys_seen
from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint, as_batch, types_of
from gptcli.errors import GptError, UsageError, check_index
from gptcli.limits import require_memory
from gptcli.model.config import Config
from gptcli.model.taps import Look
from gptcli.model.transformer import forward
from gptcli.result import Result

MOST_VALUES = 200_000_000  # in the full matrices of the heads that are kept


@dataclass(frozen=True)
class Attention(Result):
    tokens: list[str]  # or words
    ids: list[int] | list[list[int]]  # a list for each word
    layers: list[int]
    heads: list[int]
    mean: Array  # [query, key], over those layers and heads
    attention: Array | None  # [layer, head, query, key], if it was asked for
    causal: bool
    words: bool
    first: str  # the first token, which `tokens` lacks if the sink was left out
    sink_share: float  # of the later tokens' attention that goes to it
    sink_removed: bool
    first_keys: Ids  # [layer, query]: where its sliding window starts, as an index into `tokens`


def attention(
    model: Checkpoint,
    text: str,
    layers: Sequence[int] = (),
    heads: Sequence[int] = (),
    *,
    words: bool = False,
    no_sink: bool = False,
    each_head: bool = True,
    shrink_to: int | None = None,
) -> Attention:
    """Layers are handled one at a time, so the mean alone needs little memory."""
    config, tokens = model.config, model.read(text)
    layers = sorted(
        {check_index("layer", n, config.layers) for n in layers or range(config.layers)}
    )
    heads = sorted({check_index("head", n, config.heads) for n in heads or range(config.heads)})
    groups = [word for word in tokens.words() if word.positions] if words else []
    starts = np.array([word.positions[0] for word in groups])
    labels = [word.text for word in groups] if words else tokens.labels
    ids = [[tokens.ids[p] for p in word.positions] for word in groups] if words else tokens.ids
    skipped = int(no_sink)
    if (size := len(labels) - skipped) == 0:
        raise UsageError("--no-sink leaves out the first token, so it needs at least two.")

    side = min(size, shrink_to or size)
    if each_head and (values := len(layers) * len(heads) * side**2) > MOST_VALUES:
        raise GptError(
            f"These heads' matrices hold {values:,} numbers, and the limit is {MOST_VALUES:,}. "
            "Choose fewer with --layer or --head, or shorten the text."
        )
    a_layer = 6 * config.heads * len(tokens) ** 2
    require_memory(a_layer, "One layer's attention", "Shorten the text.")
    kept = np.empty((len(layers), len(heads), side, side), np.float32) if each_head else None
    total, to_first = np.zeros((size, size), np.float32), np.zeros(len(labels))

    def collect(slot: int, pattern: Array) -> None:
        for place, head in enumerate(heads):
            matrix = merged(pattern[0, head], starts) if words else pattern[0, head]
            to_first[:] += matrix[:, 0]
            if no_sink:
                matrix = matrix[1:, 1:] / np.maximum(matrix[1:, 1:].sum(1, keepdims=True), 1e-38)
            total[:] += matrix
            if kept is not None:
                kept[slot, place] = shrunk(matrix, side)

    taps = {
        f"blocks.{n}.attn.pattern": Look(partial(collect, slot)) for slot, n in enumerate(layers)
    }
    batch, types = as_batch(tokens.ids), types_of(tokens)
    forward(model.transformer, batch, token_types=types, taps=taps, depth=layers[-1] + 1)
    count = len(layers) * len(heads)
    sink_share = float(to_first[1:].sum()) / count / max(len(labels) - 1, 1)
    return Attention(
        labels[skipped:],
        ids[skipped:],
        layers,
        heads,
        total / count,
        kept,
        config.causal,
        words,
        labels[0],
        sink_share,
        no_sink,
        _first_keys(config, layers, starts if words else np.arange(len(tokens)), skipped),
    )


def _first_keys(config: Config, layers: Sequence[int], starts: Ids, skipped: int) -> Ids:
    """`starts` has each word's first token. A word sees another if any of their tokens do."""
    tokens = [[keys_seen(config, n, at, 0).start for at in starts.tolist()] for n in layers]
    first: Ids = np.searchsorted(starts, tokens, "right")[:, skipped:] - 1
    return np.maximum(first - skipped, 0)


def merged(pattern: Array, starts: Ids) -> Array:
    """Join runs of tokens. Keys are summed and queries averaged, so rows still sum to 1."""
    sizes = np.diff(starts, append=len(pattern)).astype(np.float32)
    joined: Array = np.add.reduceat(np.add.reduceat(pattern, starts, axis=1), starts, axis=0)
    return joined / sizes[:, None]


def shrunk(pattern: Array, side: int) -> Array:
    """At most `side` rows and columns, from runs of equal length."""
    return pattern if side >= len(pattern) else merged(pattern, run_starts(len(pattern), side))


def run_starts(length: int, runs: int) -> Ids:
    return np.arange(runs) * length // runs
