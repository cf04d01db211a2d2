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
        """After several calls on a few tokens, it pays to load the kernel that decoding uses."""
        strings = self._strings(text)
        model, is_short = self._ready(len(strings)), sum(map(len, strings)) <= _SHORT
        self._short_calls += is_short
        if is_short and self._short_calls > _MANY_CALLS and model.config.predicts:
            model = self._packed if model.packing_pays(1) else model
        return model, strings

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
