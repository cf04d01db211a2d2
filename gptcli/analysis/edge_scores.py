"""Edge attribution patching with integrated gradients: every edge's effect from a few passes.

An edge's score is what its node writes in the clean run less in the corrupt one, times the gradient
at its input. That gradient is a mean along the line from the corrupt embeddings to the clean ones
(EAP-IG: Hanna, Pezzelle and Belinkov, 2024).
"""

from collections.abc import Callable

import numpy as np

from gptcli.analysis.activations import tracking
from gptcli.analysis.edges import Edges, tap_name
from gptcli.analysis.graph import QKV, Input
from gptcli.analysis.paired_runs import PairedRuns
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.autograd import gradients, track, value_of
from gptcli.engine.ops import finite
from gptcli.model.taps import chain
from gptcli.model.transformer import final_norm

EMBED = "blocks.0.resid_pre"  # with positions, as the first layer reads it


def edge_scores(
    model: Checkpoint, edges: Edges, runs: PairedRuns, steps: int, stepped: Callable[[], None]
) -> Array:
    """[pair, node, input]. With enough steps, the edges from `embed` sum to clean − corrupt.

    The first step is the corrupt run, so `runs` need not have made it.
    """
    graph, layers = edges.graph, range(model.config.layers)
    heads = [_HeadGradients(edges, layer) for layer in layers]
    mlps = [Input(layer, "mlp") for layer in layers]
    totals = {reader: np.zeros_like(runs.clean[EMBED]) for reader in (*mlps, graph.logits)}
    for step in range(steps):
        values, slopes = _pass(model, edges, runs, step / steps)
        totals[graph.logits] += slopes["logits"]
        for layer, mlp in enumerate(mlps):
            heads[layer].add(values, slopes)
            stream = track(values[graph.stream_name(mlp)])
            totals[mlp] += gradients(edges.read(mlp, stream), slopes[tap_name(mlp)], [stream])[0]
        del values, slopes
        stepped()

    changes = _changes(edges, runs).reshape(len(graph.nodes), runs.size, -1).swapaxes(0, 1)
    scores = np.zeros((runs.size, len(graph.nodes), len(graph.inputs)), np.float32)

    def score(first: Input, slopes: Array) -> None:
        """`slopes` is [input, pair, time, width], for that input and those after it."""
        nodes, at = graph.upstream(first), graph.number[first]
        slopes = slopes.reshape(len(slopes), runs.size, -1).transpose(1, 2, 0)
        scores[:, :nodes, at : at + slopes.shape[2]] = changes[:, :nodes] @ slopes / steps

    for layer in layers:
        score(Input(layer, "q"), heads[layer].total())
    for reader, total in totals.items():
        score(reader, total[None])
    return finite(scores)


def _pass(
    model: Checkpoint, edges: Edges, runs: PairedRuns, share: float
) -> tuple[dict[str, Array], dict[str, Array]]:
    """That share of the way from corrupt to clean: activations, and the gradient at each input."""
    readers = [reader for reader in edges.graph.inputs[:-1] if reader.head == 0]
    names = list(map(tap_name, readers))
    watching, tracked = tracking([*names, *map(edges.graph.stream_name, readers)])
    if share:
        start = runs.corrupt[EMBED] + share * (runs.clean[EMBED] - runs.corrupt[EMBED])
        end = track(runs.run(chain({EMBED: lambda _: start}, watching)))
    else:
        end = track(runs.run_corrupt(watching))
    output = final_norm(model.transformer, end[:, -1])
    found = gradients(output, runs.directions, [*(tracked[name] for name in names), end])
    values = {name: value_of(x) for name, x in tracked.items()}
    return values, dict(zip([*names, "logits"], found, strict=True))


def _changes(edges: Edges, runs: PairedRuns) -> Array:
    """[node, pair, time, width]: what each writes in the clean run, less in the corrupt one."""

    def change(name: str) -> Array:
        difference: Array = runs.clean[name] - runs.corrupt[name]
        return difference

    changes = np.empty((len(edges.graph.nodes), *runs.corrupt_stream.shape), np.float32)
    changes[0] = change(EMBED)
    for layer in range(edges.config.layers):
        heads = edges.graph.heads(layer)
        changes[heads] = edges.written(layer, change(f"blocks.{layer}.attn.z"))
        changes[heads.stop] = change(f"blocks.{layer}.mlp_out")
    return changes


class _HeadGradients:
    """For each q, k and v of one layer, the gradient of the stream as that input alone reads it.

    With n = x / σ the normalised stream, and y = W n + b, it is (Wᵀ dy − n (dy · W n) / width) / σ.
    Autograd would make that for 3 × heads streams in every step. Here the steps are summed while
    they are still only a head wide.
    """

    def __init__(self, edges: Edges, layer: int) -> None:
        self._edges, self._layer, config = edges, layer, edges.config
        self._slopes = np.zeros((), np.float32)  # Σ dy / σ: [token, input, d]
        self._normalised: list[Array] = []  # for each step, n: [token, width]
        self._along: list[Array] = []  # and (dy · W n) / (σ width): [token, input]
        bias = edges.vectors.get(f"blocks.{layer}.ln1.bias", np.zeros(config.width, np.float32))
        self._offset = edges.project(layer, bias).reshape(-1, config.head_width)

    def add(self, values: dict[str, Array], slopes: dict[str, Array]) -> None:
        edges, layer, config = self._edges, self._layer, self._edges.config
        names, x = [tap_name(Input(layer, k)) for k in QKV], values[f"blocks.{layer}.resid_pre"]
        ys, dys = [values[name] for name in names], [slopes[name] for name in names]
        if config.qk_norm:  # the taps come after it
            whole = edges.project(layer, edges.norm(layer, "ln1", x))
            ys = np.split(whole.reshape(*x.shape[:2], -1, config.head_width), 3, axis=2)
            for n, kind in enumerate(QKV):
                raw = track(ys[n])
                (dys[n],) = gradients(edges.head_norm(layer, kind, raw), dys[n], [raw])
        y, dy = (np.concatenate(a, axis=2).reshape(-1, *self._offset.shape) for a in (ys, dys))
        x = self._centred(x.reshape(-1, config.width))
        size = np.sqrt(np.square(x).mean(axis=1, keepdims=True) + config.norm_eps)
        dy /= size[:, None]
        y -= self._offset
        self._slopes = self._slopes + dy
        self._normalised.append(x / size)
        self._along.append(np.vecdot(dy, y) / config.width)

    def total(self) -> Array:
        """[input, token, width], summed over the steps."""
        gain = self._edges.vectors.get(f"blocks.{self._layer}.ln1.weight", 1)
        matrix = self._centred(self._edges.qkv_matrix(self._layer) * gain)
        total: Array = self._slopes.swapaxes(0, 1) @ matrix.reshape(*self._offset.shape, -1)
        total -= (np.stack(self._along, axis=2) @ np.stack(self._normalised, axis=1)).swapaxes(0, 1)
        return total

    def _centred(self, x: Array) -> Array:
        return x - x.mean(axis=1, keepdims=True) if self._edges.config.norm == "layer" else x
