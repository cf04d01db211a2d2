"""Activation patching: which part of a clean run, put into a corrupt one, restores the answer?

Path patching asks the same of one way only: from that part straight into some later inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from gptcli.analysis.edges import Edges, require_plain_sum, ungrouped
from gptcli.analysis.graph import QKV, Graph, Input
from gptcli.analysis.moments import Moments
from gptcli.analysis.paired_runs import Gap, PairedRuns
from gptcli.analysis.pairs import Pairs, PairSet
from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.cpu.threads import team
from gptcli.engine.policy import job
from gptcli.errors import UsageError
from gptcli.model.taps import capture, chain
from gptcli.result import Result

By = Literal["position", "head", "q", "k", "v", "mlp"]

_SITES = {"position": "resid_pre", "head": "attn.z", "mlp": "mlp_out"}
_SITES |= {kind: f"attn.{kind}" for kind in QKV}
_BATCH_TOKENS = 512


@dataclass(frozen=True)
class Patching(Result):
    by: By
    clean_tokens: list[str]  # of a set, the longest pair's. The others end where it ends.
    corrupt_tokens: list[str]
    target: str | None
    versus: str | None
    clean: float  # the logit difference of each run
    corrupt: float
    patched: Array  # [layer, position or head]; by MLP, [layer, 1]
    to: list[str]  # the inputs of path patching
    pairs: PairSet | None
    spread: Array  # of the effects: the standard deviation over the pairs
    clean_spread: float
    corrupt_spread: float

    @property
    def effects(self) -> Array:
        """0 is as in the corrupt run, and 1 as in the clean one."""
        return (self.patched - self.corrupt) / (self.clean - self.corrupt)


def patch(model: Checkpoint, pairs: Pairs, by: By = "position", to: str | None = None) -> Patching:
    """By position: the stream entering a layer at one token. Otherwise, a part at all tokens."""
    config, graph = model.config, Graph(model.config)
    readers = [] if to is None else graph.parse_inputs(to)
    layers = [n for n in range(config.layers) if not readers or _after(graph, by, n, readers)]
    if not layers:
        raise UsageError(f"With --by {by}, nothing comes before {to}.")
    model = ungrouped(model.resident()) if readers or by in ("k", "v") else model.resident()
    if readers:
        require_plain_sum(model)
    run_patches = partial(_along_paths, Edges(model), readers) if readers else _in_place
    sites = {_SITES[by], "resid_post", *(["attn.z"] if readers and by in QKV else [])}
    names = [f"blocks.{layer}.{site}" for layer in range(config.layers) for site in sites]
    columns = {"position": len(pairs.longest.clean), "mlp": 1}.get(by, config.heads)

    gap, gains = Gap(), Moments()
    for batch in pairs.batches(_BATCH_TOKENS // 2):
        runs = PairedRuns(model, pairs, batch, names)
        runs.run_corrupt()
        gap.add(runs)
        if gap.ends.count == pairs.count:
            gap.check()
        # Before the first difference, a patch changes nothing.
        count, tokens = runs.length if by == "position" else columns, runs.size * runs.length
        groups = np.array_split(np.arange(count), min(-(-count * tokens // _BATCH_TOKENS), count))
        tasks = [_Patches(runs, by, layer, places) for layer in layers for places in groups]
        gain = np.zeros((runs.size, config.layers, columns))
        with job(config, config.layers * pairs.tokens * count // 2), team() as workers:
            for task, values in zip(tasks, workers.map(run_patches, tasks), strict=True):
                gain[:, task.layer, columns - count + task.places] = values - runs.values[:, 1:]
                pairs.advance(runs.size / len(tasks))
        gains.add(gain)

    (clean, corrupt), labels = gap.ends.mean.tolist(), model.tokenizer.labels
    return Patching(
        by,
        labels(pairs.longest.clean),
        labels(pairs.longest.corrupt),
        *pairs.labels(runs.contrasts[0]),
        clean,
        corrupt,
        corrupt + gains.mean,
        [reader.name for reader in readers],
        pairs.about,
        gains.spread / abs(clean - corrupt),
        *gap.ends.spread.tolist(),
    )


@dataclass(frozen=True)
class _Patches:
    """Some places in one layer. Each gets a copy of the batch."""

    runs: PairedRuns
    by: By
    layer: int
    places: Ids

    @property
    def site(self) -> str:
        return f"blocks.{self.layer}.{_SITES[self.by]}"

    def swap(self, activation: Array) -> Array:
        """In each copy, that place takes its clean value."""
        clean = self.runs.clean[self.site]
        copies = activation.copy().reshape(len(self.places), *clean.shape)
        for copy, place in zip(copies, self.places, strict=True):
            if self.by == "position":
                copy[:, place] = clean[:, place]
            elif self.by == "mlp":
                copy[:] = clean
            else:
                copy[:, :, place] = clean[:, :, place]
        return copies.reshape(activation.shape)

    def copied(self, array: Array) -> Array:
        return np.concatenate([array] * len(self.places))


def _restart(runs: PairedRuns, layer: int, copies: int) -> tuple[int, Array] | None:
    """The layers before it would run as in the corrupt run."""
    if not layer:
        return None
    return layer, np.concatenate([runs.corrupt[f"blocks.{layer - 1}.resid_post"]] * copies)


def _in_place(patches: _Patches) -> Array:
    """The logit differences [pair, place]."""
    runs, copies = patches.runs, len(patches.places)
    restart = _restart(runs, patches.layer, copies)
    return runs.measure(runs.run({patches.site: patches.swap}, copies, restart))


def _along_paths(edges: Edges, readers: Sequence[Input], patches: _Patches) -> Array:
    """The same when only `readers` get the change. What they then write reaches everything."""
    runs, copies = patches.runs, len(patches.places)
    readers = _after(edges.graph, patches.by, patches.layer, readers)
    change = _change_in_stream(edges, patches)
    taps = edges.shifting(readers, lambda group: [change] * len(group))
    stream = runs.run(taps, copies, _restart(runs, readers[0].layer, copies))
    return runs.measure(stream + change if edges.graph.logits in readers else stream)


def _change_in_stream(edges: Edges, patches: _Patches) -> Array:
    """[place · pair, time, width]: what each patch adds to the stream, before anything reads it."""
    runs, layer, site = patches.runs, patches.layer, patches.site
    if patches.by in ("position", "mlp"):
        corrupt = patches.copied(runs.corrupt[site])
        change: Array = patches.swap(corrupt) - corrupt
        return change
    z, patched = f"blocks.{layer}.attn.z", runs.clean
    if patches.by in QKV:  # heads do not read each other, so one run of the layer patches them all
        look, patched = capture([z])
        taps = chain({site: lambda _: runs.clean[site]}, look)
        runs.run(taps, restart=_restart(runs, layer, 1), depth=layer + 1)
    return np.concatenate(edges.written(layer, patched[z] - runs.corrupt[z])[patches.places])


def _after(graph: Graph, by: By, layer: int, readers: Sequence[Input]) -> list[Input]:
    """Those that a patch in this layer can reach."""
    heads = graph.heads(layer)
    node = {"position": heads.start - 1, "mlp": heads.stop}.get(by, heads.start)
    return [reader for reader in readers if node < graph.upstream(reader)]
