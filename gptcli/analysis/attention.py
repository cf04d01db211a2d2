"""Whom does each token look at?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.explanation import keys_seen
from gptcli.analysis.patterns import look_at_patterns
from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError, UsageError, check_index
from gptcli.limits import require_memory
from gptcli.model.config import Config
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
    starts = np.array([word.positions[0] for word in groups] if words else range(len(tokens)))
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
    require_memory(8 * size**2, "The mean of these heads", "Shorten the text.")
    kept = np.zeros((len(layers), len(heads), side, side), np.float32) if each_head else None
    total, to_first = np.zeros((size, size), np.float32), np.zeros(len(labels))

    def collect(layer: int, first_token: int, pattern: Array) -> None:
        top, bottom = np.searchsorted(starts, [first_token, pattern.shape[-1]]).tolist()
        for place, head in enumerate(heads):
            rows = pattern[head]
            rows = (
                _merged(rows, starts[top:bottom] - first_token, starts[:bottom]) if words else rows
            )
            to_first[top:bottom] += rows[:, 0]
            if no_sink:
                rows = rows[int(not top) :, 1:]
                rows = rows / np.maximum(rows.sum(1, keepdims=True), 1e-38)
            stop = bottom - skipped
            total[stop - len(rows) : stop, :stop] += rows
            if kept is not None:
                _add_shrunk(kept[layers.index(layer), place], rows, size)

    look_at_patterns(model, tokens, layers, collect, starts)
    count = len(layers) * len(heads)
    sink_share = float(to_first[1:].sum()) / count / max(len(labels) - 1, 1)
    return Attention(
        labels[skipped:],
        ids[skipped:],
        layers,
        heads,
        np.divide(total, count, out=total),
        kept,
        config.causal,
        words,
        labels[0],
        sink_share,
        no_sink,
        _first_keys(config, layers, starts, skipped),
    )


def _first_keys(config: Config, layers: Sequence[int], starts: Ids, skipped: int) -> Ids:
    """`starts` has each word's first token. A word sees another if any of their tokens do."""
    tokens = [[keys_seen(config, n, at, 0).start for at in starts.tolist()] for n in layers]
    first: Ids = np.searchsorted(starts, tokens, "right")[:, skipped:] - 1
    return np.maximum(first - skipped, 0)


def _merged(pattern: Array, queries: Ids, keys: Ids) -> Array:
    """Join the runs that start there. Keys are summed and queries averaged, so rows sum to 1."""
    sizes = np.diff(queries, append=len(pattern)).astype(np.float32)
    joined: Array = np.add.reduceat(np.add.reduceat(pattern, keys, axis=1), queries, axis=0)
    return joined / sizes[:, None]


def shrunk(pattern: Array, side: int) -> Array:
    """At most `side` rows and columns, from runs of equal length."""
    starts = run_starts(len(pattern), side)
    return pattern if side >= len(pattern) else _merged(pattern, starts, starts)


def _add_shrunk(small: Array, rows: Array, size: int) -> None:
    """These rows' part in `shrunk` of a matrix of that size. They end on its diagonal."""
    starts, stop = run_starts(size, len(small)), rows.shape[1]
    if len(small) == size:
        small[stop - len(rows) : stop, :stop] = rows
        return
    runs = np.searchsorted(starts, range(stop - len(rows), stop), "right") - 1
    by_key = np.add.reduceat(rows, starts[starts < stop], axis=1)
    np.add.at(small[:, : by_key.shape[1]], runs, by_key / np.diff(starts, append=size)[runs, None])


def run_starts(length: int, runs: int) -> Ids:
    return np.arange(runs) * length // runs
