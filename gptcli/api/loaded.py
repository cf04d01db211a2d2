"""A model that is ready to run, with its weights in the form that suits how it is being used."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from gptcli.api.inputs import Texts
from gptcli.api.vocabulary import Vocabulary
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.ops import widened
from gptcli.model.parameters import weight_shapes

_SHORT, _MANY_CALLS = 200, 8  # the first is in characters


class Loaded(Vocabulary):
    def __init__(self, checkpoint: Checkpoint, chat: bool = False) -> None:
        super().__init__(checkpoint.name, checkpoint.tokenizer, chat)
        self.config, self._checkpoint, self._texts_run = checkpoint.config, checkpoint, 0
        self._short_calls = 0

    @property
    def weights(self) -> Mapping[str, Array]:
        """Read-only float32 arrays, by the names that `gpt inspect` lists."""
        return _Weights(self._checkpoint)

    def _ready(self, texts: int = 1) -> Checkpoint:
        """One look reads the weights from their file. For more, they are kept in memory."""
        self._texts_run += texts
        if self._texts_run > 1:
            self._checkpoint = self._checkpoint.resident()
        return self._checkpoint

    def _ready_for(self, text: Texts) -> tuple[Checkpoint, list[str]]:
        """For forward passes alone: a backward pass would have to unpack the weights again."""
        strings = self._strings(text)
        return self._packed_if_it_pays(self._ready(len(strings)), strings), strings

    def _packed_if_it_pays(self, model: Checkpoint, strings: list[str]) -> Checkpoint:
        """After several calls on a few tokens, it pays to load the kernel that decoding uses."""
        if sum(map(len, strings)) > _SHORT:
            return model
        self._short_calls += 1
        pays = self._short_calls > _MANY_CALLS and model.config.predicts and model.packing_pays(1)
        return self._packed if pays else model

    @cached_property
    def _packed(self) -> Checkpoint:
        return self._checkpoint.packed()


class _Weights(Mapping[str, Array]):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._names: Mapping[str, Any] = weight_shapes(checkpoint.config)
        self._stored = checkpoint.transformer.weights

    def __getitem__(self, name: str) -> Array:
        if name not in self._names:
            raise KeyError(name)
        (weight := widened(self._stored[name]).view()).flags.writeable = False
        return weight

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
