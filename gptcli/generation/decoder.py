"""Next-token logits for a batch of growing texts, from a KV cache."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from gptcli.arrays import Array, Ids, Mask
from gptcli.checkpoint.loading import Checkpoint
from gptcli.cores import thread_count
from gptcli.engine.cpu.threads import each, in_team, team
from gptcli.engine.devices import CPU
from gptcli.engine.policy import ENDLESS, LARGE, job
from gptcli.errors import note
from gptcli.generation.caches import Stretch, gather
from gptcli.generation.stepper import Stepper, can_replay
from gptcli.model.cache import Cache
from gptcli.model.parameters import count_parameters
from gptcli.model.transformer import forward
from gptcli.running.batching import by_length, pad_left
from gptcli.text.tokens import shared_start

_PREFILL_TOKENS = 1024  # of short prompts that are read together
_SHORTEST_STRETCH, _LONGEST_STRETCH = 96, 256  # tokens
_ROOM = 256  # tokens that a cache can take before it is copied into a larger one
_STEADY = 4  # steps of one batch are a sign that a recording will be repaid
_REPLAYED_ROWS = 16  # with more, Python's share is small, and a recording holds much memory


@dataclass(eq=False)
class Window:
    """The tokens that the model sees of one text. Append to `ids`, then ask for logits."""

    ids: list[int]
    cached: int = 0  # how many of them `cache` holds, at the end of its row `row`
    cache: Cache | None = None
    row: int = 0

    def rewind(self, ids: list[int]) -> None:
        """Change to another text, keeping what is cached of a shared start. For a lone window."""
        shared = shared_start(self.ids[: self.cached], ids[:-1])
        if self.cache:
            self.cache.length -= self.cached - shared
        self.ids, self.cached = list(ids), shared


class Decoder:
    def __init__(self, model: Checkpoint, room: int = _ROOM) -> None:
        """`room` is the most tokens that will be added to a text, if that is known."""
        self._room = min(room, _ROOM, model.config.context)
        self._model, self._device = model, model.transformer.device
        self._is_large = count_parameters(model.config) > LARGE and self._device is CPU
        self._at_once = self._device.batch_tokens(_PREFILL_TOKENS)
        self._stretches = 2 * thread_count()  # later ones cost more, so one each would be unfair
        self._batch: list[Window] = []  # the rows of the cache below, in order
        self._cache: Cache | None = None
        self._padding: Mask | None = None
        self._stepper: Stepper | None = None
        self._steps = 0  # of one token, since the batch last changed

    def logits(self, windows: Sequence[Window]) -> Array:
        """[windows, vocab]: the scores for each one's next token."""
        context = self._model.config.context
        for window in windows:
            if len(window.ids) > context:
                note(
                    f"The text is longer than the model's context of {context:,} tokens, so the "
                    f"model carries on from the last {max(context // 2, 1):,} each time it is full."
                )
                window.ids, window.cached = window.ids[-max(context // 2, 1) :], 0
        with job(self._model.config, ENDLESS if self._is_large else 0, len(windows)):
            streams = self._prefill([window for window in windows if not window.cached])
            if going := [window for window in windows if window.cached < len(window.ids)]:
                streams |= self._extend(going)
        return self._model.logits(np.stack([streams[window] for window in windows]))

    def _prefill(self, windows: list[Window]) -> dict[Window, Array]:
        """Run whole texts. Samples of one prompt share the work."""
        alike: dict[tuple[int, ...], list[Window]] = {}
        for window in windows:
            alike.setdefault(tuple(window.ids), []).append(window)
        texts, streams = list(alike), {}

        def run(group: list[int]) -> None:
            ids, padding = pad_left([texts[index] for index in group])
            cache = Cache(self._model.config, len(ids), ids.shape[1], self._device)
            for row, stream in enumerate(self._run(ids, cache, padding)):
                for window in alike[texts[group[row]]]:
                    window.cache, window.row, window.cached = cache, row, len(window.ids)
                    streams[window] = stream

        tokens, waste = (_PREFILL_TOKENS // 2, 32) if self._is_large else (self._at_once, 200)
        groups = list(by_length(texts, tokens, waste))
        # The cores take whole groups if there are many short ones, and otherwise share each one.
        many_short = len(groups) >= self._stretches and max(map(len, texts)) <= tokens
        each(run, groups, in_parallel=self._is_large and many_short)
        return streams

    def _extend(self, windows: list[Window]) -> dict[Window, Array]:
        """Run only the new tokens: as many for each window, and usually one."""
        ids = np.array([window.ids[window.cached :] for window in windows])
        cache = self._cache
        if (
            cache is None
            or windows != self._batch
            or any(window.cache is not cache for window in windows)
            or cache.length + ids.shape[1] > cache.capacity
        ):
            rows = [(w.cache, w.row, w.cached) for w in windows if w.cache]
            cache, self._padding = gather(rows, ids.shape[1] + self._room)
            self._cache, self._batch, self._steps = cache, windows, 0
        self._steps = self._steps + 1 if ids.shape[1] == 1 else 0
        transformer = self._model.transformer
        if self._steps < _STEADY or len(windows) > _REPLAYED_ROWS or not can_replay(transformer):
            streams = self._run(ids, cache, self._padding)
        else:
            if not (self._stepper and self._stepper.follows(cache)):
                self._stepper = Stepper(transformer, cache, self._padding)
            streams = self._stepper.step(ids)[:, -1]
        for row, window in enumerate(windows):
            window.cache, window.row, window.cached = cache, row, len(window.ids)
        return dict(zip(windows, streams, strict=True))

    def _run(self, ids: Ids, cache: Cache, padding: Mask | None) -> Array:
        """The residual stream at each row's last token. A long text goes in by stretches."""
        transformer, length = self._model.transformer, ids.shape[1]
        tokens = min(max(ids.size / self._stretches, _SHORTEST_STRETCH), _LONGEST_STRETCH)
        if in_team.get() or not self._is_large:  # no core is free, or worth waking
            tokens = self._at_once
        if (step := math.ceil(length / max(ids.size // tokens, 1))) == length:
            return forward(transformer, ids, cache=cache, padding=padding)[:, -1]

        stretches: dict[int, Stretch] = {}
        for start in range(0, length, step):
            stretches[start] = Stretch(cache, cache.length + start, stretches.get(start - step))

        def run(start: int) -> Array:
            with closing(stretches[start]) as own:
                stretch = ids[:, start : start + step]
                return forward(transformer, stretch, cache=own, padding=padding)[:, -1].copy()

        with team() as workers:
            *_, stream = workers.map(run, stretches)
        cache.length += length
        return stream
