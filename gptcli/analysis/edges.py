"""The two ends of an edge: what one head writes to the stream, and what one input reads of it.

The forward pass does both for all heads at once. To change a single edge, taps put back that one
input as it would be for another stream. `require_plain_sum` holds this to the forward pass.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gptcli.analysis.graph import QKV, Graph, Input
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint, as_batch
from gptcli.engine.ops import linear, widened
from gptcli.errors import GptError
from gptcli.model.forward_state import ForwardState
from gptcli.model.taps import Tap, Taps, activation_names, capture, chain
from gptcli.model.transformer import forward

Shifts = Callable[[Sequence[Input]], Iterable[Array]]  # for each input, [batch, time, width]


class Edges:
    """In NumPy, whatever the device. To read k and v, the model must be `ungrouped`."""

    def __init__(self, model: Checkpoint) -> None:
        self.config, self.graph = model.config, Graph(model.config)
        self._weights = weights = model.transformer.weights
        self.vectors = {n: widened(weights[n]) for n in weights if not _is_matrix(weights[n])}

    def written(self, layer: int, z: Array) -> Array:
        """Each head's output, without the bias: [batch, time, head, d] → [head, batch, time, w]."""
        batch, time, heads, d = z.shape
        out = widened(self._weights[f"blocks.{layer}.attn.out.weight"]).T.reshape(heads, d, -1)
        by_head: Array = z.reshape(-1, heads, d).swapaxes(0, 1) @ out
        return by_head.reshape(heads, batch, time, -1)

    def read(self, reader: Input, stream: Array) -> Array:
        """A head's q, k or v [batch, time, d], or an MLP's normalised input."""
        layer, kind, head = reader
        if kind == "mlp":
            return self.norm(layer, "ln2", stream)
        first = (QKV.index(kind) * self.config.heads + head) * self.config.head_width
        rows = slice(first, first + self.config.head_width)
        return self.head_norm(
            layer, kind, self.project(layer, self.norm(layer, "ln1", stream), rows)
        )

    def project(self, layer: int, x: Array, rows: slice = slice(None)) -> Array:
        bias = self.vectors.get(f"blocks.{layer}.attn.qkv.bias")
        return linear(x, self.qkv_matrix(layer, rows), None if bias is None else bias[rows])

    def qkv_matrix(self, layer: int, rows: slice = slice(None)) -> Array:
        return widened(self._weights[f"blocks.{layer}.attn.qkv.weight"][rows])

    def norm(self, layer: int, name: str, x: Array) -> Array:
        (state := ForwardState(self.config, self.vectors, {})).enter(layer)
        return state.norm(name, x)

    def head_norm(self, layer: int, kind: str, x: Array) -> Array:
        has_norm = self.config.qk_norm and kind != "v"
        return self.norm(layer, f"attn.{kind}_norm", x) if has_norm else x

    def shifting(self, readers: Iterable[Input], shifts: Shifts) -> Taps:
        """Taps under which these inputs, and no others, read the stream plus a shift.

        The logits have no tap here: add their shift to what the pass returns.
        """
        groups: dict[str, list[Input]] = {}
        for reader in readers:
            if reader.kind != "logits":
                groups.setdefault(tap_name(reader), []).append(reader)
        looks, streams = capture({self.graph.stream_name(group[0]) for group in groups.values()})

        def reread(group: list[Input], activation: Array) -> Array:
            stream, activation = streams[self.graph.stream_name(group[0])], activation.copy()
            for reader, shift in zip(group, shifts(group), strict=True):
                own = activation if reader.kind == "mlp" else activation[:, :, reader.head]
                own[...] = self.read(reader, stream + shift)
            return activation

        taps: dict[str, Tap] = {name: partial(reread, group) for name, group in groups.items()}
        return chain(looks, taps)


def tap_name(reader: Input) -> str:
    site = "ln2.normalized" if reader.kind == "mlp" else f"attn.{reader.kind}"
    return f"blocks.{reader.layer}.{site}"


def ungrouped(model: Checkpoint) -> Checkpoint:
    """The same function, in which each head has its own copy of the keys and values it shares."""
    config = model.config
    if config.kv_heads == config.heads:
        return model
    shared = np.arange(config.heads) // (config.heads // config.kv_heads)
    heads = np.r_[: config.heads, config.heads + shared, config.heads + config.kv_heads + shared]
    rows = (heads[:, None] * config.head_width + np.arange(config.head_width)).ravel().tolist()
    weights = {n: w[rows] if ".attn.qkv." in n else w for n, w in model.transformer.weights.items()}
    config = replace(config, kv_heads=config.heads)
    return replace(model, transformer=replace(model.transformer, config=config, weights=weights))


def require_plain_sum(model: Checkpoint) -> None:
    """Run the first block, and see that its parts add up, and that they read as `Edges` says."""
    edges, config = Edges(model), model.config
    taps, kept = capture(name for name in activation_names(config) if name.startswith("blocks.0."))
    plain = replace(model.transformer, edits={}, precision="float32")
    ids = [config.vocab_size // 2, config.vocab_size // 3][: config.context]
    stream = forward(plain, as_batch(ids), taps=taps, depth=1)

    def agree(ours: Array, theirs: Array) -> bool:
        return bool(np.linalg.norm(ours - theirs) <= 1e-3 * np.linalg.norm(theirs))

    parts = kept["blocks.0.resid_pre"] + edges.written(0, kept["blocks.0.attn.z"]).sum(axis=0)
    parts += edges.vectors.get("blocks.0.attn.out.bias", 0) + kept["blocks.0.mlp_out"]
    if not agree(parts, stream):
        raise no_plain_sum(model)
    last = config.heads - 1
    for reader in [*(Input(0, kind, last) for kind in QKV), Input(0, "mlp")]:
        theirs = kept.get(tap_name(reader))
        if theirs is None or not agree(
            edges.read(reader, kept[edges.graph.stream_name(reader)]),
            theirs if reader.kind == "mlp" else theirs[:, :, last],
        ):
            raise GptError(
                f"In {model.name}, {reader.name} does not read the stream through a norm and a "
                "matrix of its own, so its edges cannot be told apart."
            )


def no_plain_sum(model: Checkpoint) -> GptError:
    return GptError(
        f"The stream of {model.name} is no plain sum of what its heads and MLPs write: its blocks "
        "normalise or scale it on the way. `inspect patch` works without --to."
    )


def _is_matrix(weight: Array) -> bool:
    return getattr(weight, "ndim", 2) > 1  # a packed one has no shape
