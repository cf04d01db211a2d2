"""Which few edges do a task? Score them all, keep the strongest, and corrupt the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from threading import Lock

import numpy as np

from gptcli.analysis.edge_scores import EMBED, edge_scores
from gptcli.analysis.edges import Edges, require_plain_sum, ungrouped
from gptcli.analysis.graph import Input
from gptcli.analysis.moments import Moments
from gptcli.analysis.paired_runs import Gap, PairedRuns
from gptcli.analysis.pairs import Pair, Pairs, PairSet
from gptcli.arrays import Array, Mask
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.cpu.threads import team
from gptcli.engine.policy import job
from gptcli.errors import note
from gptcli.limits import memory_limit, require_memory
from gptcli.model.taps import Look, Tap, chain
from gptcli.result import Result
from gptcli.running.gradients import backward_bytes

_USUAL_EDGES = 200  # or in a small model, a tenth of them all
_BATCH_TOKENS = 128
_KEPT_BYTES = 2**28  # of runs from the scoring, which then need not be made again for the test
_SCORING = 0.9  # its share of the work


@dataclass(frozen=True)
class Edge:
    from_: str  # "embed", "9.9" or "mlp0"
    to: str  # "9.9.q", "mlp0" or "logits"
    score: float  # an estimate of what it adds to the logit difference when it is clean
    spread: float  # the standard deviation over the pairs


@dataclass(frozen=True)
class Size:
    edges: int
    circuit: float  # the mean logit difference with only that many of the strongest edges clean
    spread: float


@dataclass(frozen=True)
class Circuit(Result):
    clean: float  # mean logit differences
    corrupt: float
    circuit: float
    edges: list[Edge]  # strongest first
    sizes: list[Size]  # each that was asked for. The last is this circuit.
    total_edges: int
    clean_spread: float
    corrupt_spread: float
    steps: int
    target: str | None
    versus: str | None
    pairs: PairSet | None

    @property
    def faithfulness(self) -> float:
        return self.share_of_gap(self.circuit)

    def share_of_gap(self, value: float) -> float:
        """0 is as in the corrupt run, and 1 as in the clean one."""
        return (value - self.corrupt) / (self.clean - self.corrupt)


def find_circuit(model: Checkpoint, pairs: Pairs, sizes: Sequence[int], steps: int) -> Circuit:
    model = ungrouped(model.resident())
    require_plain_sum(model)
    edges, config = Edges(model), model.config
    graph, exists = edges.graph, edges.graph.edges()
    total = int(exists.sum())
    sizes = sizes or [min(_USUAL_EDGES, max(total // 10, 1))]
    if max(sizes) > total:
        note(f"{model.name} has only {total:,} edges.")
    sizes = sorted({min(size, total) for size in sizes})
    names = {graph.stream_name(reader) for reader in graph.inputs[:-1]}
    names |= {f"blocks.{n}.{site}" for n in range(config.layers) for site in ("attn.z", "mlp_out")}
    tokens = max(_BATCH_TOKENS, pairs.longest.tail)
    each = backward_bytes(config, tokens) + 4 * tokens * len(graph.nodes) * config.width
    require_memory(each + 32 * exists.size, "Scoring the edges", "Choose a smaller model.")

    kept_runs: dict[int, PairedRuns] = {}
    scores, gap, tested, lock = Moments(), Gap(), Moments(), Lock()

    def advance(share: float) -> None:
        with lock:
            pairs.advance(share)

    def score(batch: list[Pair]) -> tuple[PairedRuns, Array]:
        runs = PairedRuns(model, pairs, batch, list(names))
        stepped = partial(advance, _SCORING * runs.size / steps)
        return runs, edge_scores(model, edges, runs, steps, stepped)

    def test(task: tuple[int, list[Pair]]) -> Array:
        if not (runs := kept_runs.pop(task[0], None)):
            (runs := PairedRuns(model, pairs, task[1], list(names))).run_corrupt()
        advance((1 - _SCORING) * runs.size)
        return np.hstack([run_circuit(edges, runs, ranks < size) for size in sizes])

    at_once = 1 if model.transformer.device.is_gpu else max(memory_limit() // (4 * each), 1)
    with job(config, 2 * steps * pairs.tokens), team(min(at_once, pairs.count)) as workers:
        room, batches = _KEPT_BYTES, partial(pairs.batches, _BATCH_TOKENS, workers.size)
        for number, (runs, found) in enumerate(workers.map(score, batches())):
            scores.add(found[:, exists])
            gap.add(runs)
            if (room := room - runs.bytes_held()) > 0:
                kept_runs[number] = runs
        gap.check()
        order = np.argsort(-np.abs(scores.mean), kind="stable")
        ranks = np.full(exists.shape, total)
        ranks[exists] = order.argsort()
        for values in workers.map(test, enumerate(batches())):
            tested.add(values)

    best = order[: sizes[-1]]
    columns = (x[best].tolist() for x in (*exists.nonzero(), scores.mean, scores.spread))
    clean, corrupt = gap.ends.mean.tolist()
    clean_spread, corrupt_spread = gap.ends.spread.tolist()
    return Circuit(
        clean,
        corrupt,
        float(tested.mean[-1]),
        [
            Edge(graph.nodes[node], graph.inputs[reader].name, mean, spread)
            for node, reader, mean, spread in zip(*columns, strict=True)
        ],
        list(map(Size, sizes, tested.mean.tolist(), tested.spread.tolist())),
        total,
        clean_spread,
        corrupt_spread,
        steps,
        *pairs.labels(runs.contrasts[0]),
        pairs.about,
    )


def run_circuit(edges: Edges, runs: PairedRuns, kept: Mask) -> Array:
    """The logit differences [pair, 1] when only the `kept` edges [node, input] carry news.

    Each input reads the corrupt run's stream. Along a kept edge it also gets what that node now
    writes beyond what it wrote in the corrupt run.
    """
    graph, shape = edges.graph, runs.corrupt_stream.shape
    changes = np.zeros((len(graph.nodes), *shape), np.float32)
    changes[0] = runs.clean[EMBED] - runs.corrupt[EMBED]

    def shifts(readers: Sequence[Input]) -> Array:
        into = kept[:, [graph.number[reader] for reader in readers]]
        nodes = into.any(axis=1)
        return np.tensordot(into[nodes].T.astype(np.float32), changes[nodes], 1)

    def keep_heads(layer: int, z: Array) -> None:
        change = z - runs.corrupt[f"blocks.{layer}.attn.z"]
        changes[graph.heads(layer)] = edges.written(layer, change)

    def keep_mlp(layer: int, output: Array) -> None:
        changes[graph.heads(layer).stop] = output - runs.corrupt[f"blocks.{layer}.mlp_out"]

    def corrupted(name: str) -> Tap:
        return lambda _: runs.corrupt[name]

    taps = {name: corrupted(name) for name in map(graph.stream_name, graph.inputs[:-1])}
    for layer in range(edges.config.layers):
        taps[f"blocks.{layer}.attn.z"] = Look(partial(keep_heads, layer))
        taps[f"blocks.{layer}.mlp_out"] = Look(partial(keep_mlp, layer))
    readers = compress(graph.inputs, kept.sum(axis=0))
    runs.run(chain(taps, edges.shifting(readers, shifts)))
    return runs.measure(runs.corrupt_stream + shifts([graph.logits])[0])
