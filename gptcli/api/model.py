"""A loaded model, and all that can be asked of it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from gptcli.analysis.activations import activations
from gptcli.analysis.attention import attention
from gptcli.analysis.edits import edited
from gptcli.analysis.embedding import embed
from gptcli.analysis.lens import lens
from gptcli.analysis.prediction import UNFILTERED, predict
from gptcli.analysis.surprise import score
from gptcli.api.arguments import Count, Index, checked
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Model, load_model
from gptcli.checkpoint.locate import default_model
from gptcli.errors import NEEDS_TEXT, UsageError
from gptcli.generation import generate as generation
from gptcli.generation.conversation import Conversation
from gptcli.generation.decoder import for_decoding
from gptcli.generation.generate import Prompt, Sample, Settings
from gptcli.generation.sampling import Sampling
from gptcli.model.taps import matching_names
from gptcli.text.stream import decode_numbers

Texts = str | Sequence[str]


class Filters(TypedDict, total=False):
    temperature: float
    top_k: Index
    top_p: float
    min_p: float
    repeat_penalty: float


class Writing(Filters, total=False):
    max_tokens: Count
    stop: Texts
    ignore_eos: bool
    probs: Index
    seed: Index | None
    chat: bool
    system: str | None


@checked
def load(
    model: str | os.PathLike[str] | None = None,
    *,
    quantize: Literal["int8"] | None = None,
    bos: bool = False,
    allow_special: bool = False,
    ablate: Texts | None = None,
    steer: str | None = None,
    steer_layer: Index | None = None,
    steer_strength: float = 1.0,
    rope_scale: float | None = None,
) -> "GPT":
    """Open whatever `-m` takes."""
    loaded = load_model(default_model() if model is None else os.fspath(model))
    loaded.tokenizer.bos, loaded.tokenizer.allow_special = bos, allow_special
    heads = ",".join(_listed(ablate or []))
    loaded = edited(loaded, heads, steer, steer_layer, steer_strength, rope_scale)
    return GPT(for_decoding(loaded, int8=True) if quantize else loaded.resident())


class GPT:
    """A list of texts gives a list of results."""

    def __init__(self, model: Model) -> None:
        self._model, self.config = model, model.config

    @checked
    def tokenize(self, text: Texts) -> Any:
        return _as_given(text, self._model.tokenizer.split_many(_listed(text)))

    @checked
    def decode(self, ids: Sequence[Index]) -> str:
        return "".join(decode_numbers(self._model.tokenizer, [" ".join(map(str, ids))]))

    @checked
    def generate(self, prompt: Texts = "", **options: Unpack[Writing]) -> Any:
        return _as_given(prompt, self.generate_many(prompt, **options))

    @checked
    def generate_many(
        self, prompts: Texts, *, samples: Count = 1, **options: Unpack[Writing]
    ) -> list[Sample]:
        listed = _listed(prompts)
        model = self._batched if len(listed) * samples > 1 else self._single
        return list(generation.generate(model, *self._request(listed, **options), samples))

    @checked
    def stream(self, prompt: str = "", **options: Unpack[Writing]) -> Iterator[str]:
        (prepared,), settings = self._request([prompt], **options)
        events = generation.stream(self._single, prepared, settings)
        return (event.text for event in events if not isinstance(event, Sample) and event.text)

    @checked
    def next(self, text: Texts, *, top: Count = 10, **filters: Unpack[Filters]) -> Any:
        sampling = replace(UNFILTERED, **filters)
        return _as_given(text, list(predict(self._model, _listed(text), [sampling], top)))

    @checked
    def score(self, text: Texts) -> Any:
        return _as_given(text, score(self._model, _listed(text)))

    @checked
    def attend(
        self,
        text: Texts,
        *,
        layers: Sequence[Index] = (),
        heads: Sequence[Index] = (),
        words: bool = False,
    ) -> Any:
        found = [attention(self._model, one, layers, heads, words=words) for one in _listed(text)]
        return _as_given(text, found)

    @checked
    def embed(
        self,
        texts: Texts,
        *,
        layer: Index | None = None,
        word: str | None = None,
        truncate: bool = False,
    ) -> Array:
        """[width] for one text, and [texts, width] for a list."""
        if not len(texts):
            raise UsageError(NEEDS_TEXT)
        found = embed(self._model, [_listed(texts)], layer, word, truncate=truncate)
        vectors = np.concatenate([each.vectors for each in found])
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    @checked
    def lens(self, text: Texts, *, top: Count = 5) -> Any:
        return _as_given(text, [lens(self._model, one, top=top) for one in _listed(text)])

    @checked
    def activations(self, text: Texts, *globs: str) -> Any:
        names, rows = (
            matching_names(self.config, globs or ["*"]),
            self._model.read_many(_listed(text)),
        )
        return _as_given(text, [activations(self._model, ids, names) for ids in rows])

    @cached_property
    def _single(self) -> Model:
        return for_decoding(self._model)

    @cached_property
    def _batched(self) -> Model:
        return for_decoding(self._model, batch=2)

    def _request(
        self,
        prompts: Sequence[str],
        *,
        max_tokens: int = 200,
        stop: str | Sequence[str] = (),
        ignore_eos: bool = False,
        probs: int = 0,
        seed: int | None = None,
        chat: bool = False,
        system: str | None = None,
        **sampling: Any,
    ) -> tuple[list[Prompt], Settings]:
        stops = [stop] if isinstance(stop, str) else stop
        settings = Settings(max_tokens, Sampling(**sampling), stops, ignore_eos, probs, seed)
        if chat or system is not None:
            return [
                Conversation(self._model, settings, system).prompt(text) for text in prompts
            ], settings
        return [generation.prompt_of(self._model, text) for text in prompts], settings


def _listed(texts: Texts) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _as_given(texts: Texts, results: list[Any]) -> Any:
    return results[0] if isinstance(texts, str) else results
