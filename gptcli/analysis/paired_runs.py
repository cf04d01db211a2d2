"""A batch of pairs, run clean and corrupt, and ready to be run again with changes."""

from collections.abc import Sequence

import numpy as np

from gptcli.analysis.moments import Moments
from gptcli.analysis.pairs import Pair, Pairs
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.autograd import value_of
from gptcli.engine.ops import finite
from gptcli.errors import UsageError, note
from gptcli.model.cache import Cache, cache_bytes
from gptcli.model.taps import Taps, capture, chain
from gptcli.model.transformer import final_norm, forward
from gptcli.running.batching import pad_left


class PairedRuns:
    """The texts end together. Before the first difference both runs are the same, so that part is
    computed once, and every array here covers only the `length` tokens after it."""

    def __init__(
        self, model: Checkpoint, pairs: Pairs, batch: Sequence[Pair], names: Sequence[str]
    ) -> None:
        self._transformer, self.size = model.transformer, len(batch)
        clean, self._padding = pad_left([pair.clean for pair in batch])
        corrupt, _ = pad_left([pair.corrupt for pair in batch])
        self.length = max(pair.tail for pair in batch)
        shared = clean.shape[1] - self.length
        self._start = Cache(model.config, self.size, shared, model.transformer.device)
        if shared:
            forward(model.transformer, clean[:, :shared], cache=self._start, padding=self._padding)

        self._ids = clean[:, shared:]
        taps, self.clean = capture(names)
        clean_stream = self.run(taps)
        self.contrasts = pairs.contrasts(batch, clean_stream[:, -1])
        self.directions = np.stack([wanted.direction for wanted in self.contrasts])

        self._ids, self._names = corrupt[:, shared:], names
        self._clean_values = self.measure(clean_stream)

    def run_corrupt(self, watching: Taps | None = None) -> Array:
        """Once, before any run with changes. `watching` may track it, for its gradients."""
        taps, kept = capture(self._names)
        stream = self.run(chain(taps, watching or {}))
        self.corrupt: dict[str, Array] = {name: value_of(x) for name, x in kept.items()}
        self.corrupt_stream: Array = finite(value_of(stream))
        self.values = np.hstack([self._clean_values, self.measure(self.corrupt_stream)])
        return stream

    def run(
        self,
        taps: Taps,
        copies: int = 1,
        restart: tuple[int, Array] | None = None,
        depth: int | None = None,
    ) -> Array:
        """The corrupt texts, one copy of the batch after another: [copies · pair, time, width]."""
        rows = list(range(self.size)) * copies
        return forward(
            self._transformer,
            self._ids[rows],
            cache=_SharedStart(self._start, rows) if self._start.length else None,
            padding=None if self._padding is None else self._padding[rows],
            taps=taps,
            restart=restart,
            depth=depth,
        )

    def measure(self, stream: Array) -> Array:
        """What `run` gave → the logit differences [pair, copy]."""
        last = final_norm(self._transformer, stream[:, -1]).reshape(-1, *self.directions.shape)
        differences: Array = np.vecdot(last, self.directions).T
        return differences

    def bytes_held(self) -> int:
        start = cache_bytes(self._transformer.config, self.size * self._start.length)
        return start + 2 * sum(array.nbytes for array in self.corrupt.values())


class Gap:
    """The clean and the corrupt logit differences. Effects are shares of the gap between them."""

    def __init__(self) -> None:
        self.ends, self._gaps = Moments(), Moments()

    def add(self, runs: PairedRuns) -> None:
        self.ends.add(runs.values)
        self._gaps.add(runs.values[:, 0] - runs.values[:, 1])

    def check(self) -> None:
        gap, count = float(self._gaps.mean), self._gaps.count
        if abs(gap) < 1e-5:
            raise UsageError(
                "The clean and the corrupt texts give the same logit difference, so no patch can "
                "restore it."
            )
        if count > 1 and gap < 2 * (error := self._gaps.spread / count**0.5):
            note(
                f"The clean texts do not clearly favour the target: the gap is {gap:+.2g}, with a "
                f"standard error of {error:.2g}. The model may not do this task, or the pairs may "
                "be the wrong way round."
            )


class _SharedStart(Cache):
    """A cache that is only read, so threads may share it and gradients can pass through it."""

    def __init__(self, start: Cache, rows: list[int]) -> None:
        self.store, self.device, self.length = start.store, start.device, start.length
        self._rows = rows if len(rows) > start.store.shape[2] else slice(None)  # no copy for one

    def extend(self, layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        keys, values = (self.store[layer, part][self._rows] for part in range(2))
        join = self.device.library.concatenate
        return join([keys, k], axis=2), join([values, v], axis=2)
