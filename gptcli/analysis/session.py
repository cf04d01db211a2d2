"""A model looked at again and again while its text changes, as `gpt explore` does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptcli.analysis.edits import Head, ablated
from gptcli.analysis.explanation import (
    distance_table,
    head_activations,
    head_bias,
    keys_seen,
    of_head,
    pattern_rows,
)
from gptcli.analysis.lens import Lens, read_streams, stream_names
from gptcli.analysis.prediction import NextTokens, next_tokens
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint, as_batch
from gptcli.generation.generate import prompt_of
from gptcli.generation.sampling import Sampling
from gptcli.model.cache import Cache
from gptcli.model.config import Config
from gptcli.model.taps import capture
from gptcli.model.transformer import forward
from gptcli.text.stream import TextStream
from gptcli.text.tokens import shared_start


@dataclass(frozen=True)
class Snapshot:
    config: Config
    ids: list[int]
    tokens: list[str]
    off: frozenset[Head]
    qkv: dict[str, Array]  # every layer's, each [token, heads, head_width]
    logits: Array | None  # for the next token; None for an encoder
    lens: Lens | None
    distance_table: Array | None = None

    def head(self, layer: int, head: int) -> tuple[Array, Array, Array]:
        return of_head([self.qkv[name] for name in head_activations(self.config, layer)], head)

    def pattern(self, layer: int, head: int, rows: range) -> Array:
        """[rows, keys]. Keeping q and k takes far less memory than keeping every head's matrix."""
        qkv = self.head(layer, head)
        return pattern_rows(self.config, layer, qkv, rows, self.bias(head, rows))

    def bias(self, head: int, rows: range) -> Array | None:
        return head_bias(self.distance_table, head, rows, len(self.ids))

    def sees(self, layer: int, query: int, key: int) -> bool:
        return key in keys_seen(self.config, layer, query, len(self.ids))


class Session:
    """Sampling takes `filters`: a temperature, a top-k and a top-p, by their names."""

    def __init__(self, model: Checkpoint, seed: int | None = None) -> None:
        self._model, self._random = model, np.random.default_rng(seed)
        self._readers = [_Reader(model), _Reader(model)]  # with every head, and with some off

    def ids_of(self, text: str) -> list[int]:
        if text:
            return self._model.read(text).ids
        return prompt_of(self._model, "").window.ids if self._model.config.predicts else []

    def continuation(self, prompt: Sequence[int], more: Sequence[int]) -> str:
        stream = TextStream(self._model.tokenizer, prompt)
        return stream.add(*more) + stream.finish()

    def look(self, ids: Sequence[int], off: frozenset[Head]) -> tuple[Snapshot, Snapshot]:
        """With every head, and without those that are `off`."""
        if off and self._readers[1].off != off:
            self._readers[1] = _Reader(self._model, off)
        return self._readers[0].look(ids), self._readers[bool(off)].look(ids)

    def table(self, logits: Array, filters: Mapping[str, Any], rows: int) -> NextTokens:
        return next_tokens(self._model, logits, (), Sampling(**filters), rows)

    def probabilities(self, logits: Array, filters: Mapping[str, Any]) -> Array:
        return Sampling(**filters).distribution(logits).over(len(logits))

    def draw(self, logits: Array, filters: Mapping[str, Any]) -> int:
        return Sampling(**filters).distribution(logits).draw(self._random)


class _Reader:
    """Runs only the tokens that differ from those of the last look."""

    def __init__(self, model: Checkpoint, off: frozenset[Head] = frozenset()) -> None:
        self.off, self._model = off, ablated(model, off)
        self._last: Snapshot | None = None
        self._cache: Cache | None = None

    def look(self, ids: Sequence[int]) -> Snapshot:
        model, config, last = self._model, self._model.config, self._last
        if last and last.ids == ids:
            return last
        reused = 0
        if last and self._cache and len(ids) <= self._cache.capacity:
            reused = self._cache.length = shared_start(last.ids, ids[:-1])
        elif config.causal:
            room = min(2 * len(ids) + 256, config.context)
            self._cache = Cache(config, 1, room, model.transformer.device)

        names = [name for layer in range(config.layers) for name in head_activations(config, layer)]
        taps, kept = capture(names + stream_names(config))
        self._last = None  # if the pass fails, the cache is not trusted again
        forward(model.transformer, as_batch(ids[reused:]), cache=self._cache, taps=taps)
        qkv = {
            n: np.concatenate([last.qkv[n][:reused], kept[n][0]]) if last else kept[n][0]
            for n in names
        }

        labels, logits, lens = model.tokenizer.labels(ids), None, None
        if config.predicts:
            by_layer = model.logits(np.stack([kept[name][0, -1] for name in stream_names(config)]))
            logits, lens = (
                by_layer[-1],
                read_streams(model, labels, len(ids) - 1, by_layer, None, 3),
            )
        self._last = Snapshot(
            config, list(ids), labels, self.off, qkv, logits, lens, distance_table(model)
        )
        return self._last
