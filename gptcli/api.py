"""The Python API: the code behind the commands, returning results instead of drawing them."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gptcli.analysis.activations import activations, matching_names
from gptcli.analysis.attention import Attention, attention
from gptcli.analysis.edits import edited
from gptcli.analysis.embedding import embed
from gptcli.analysis.lens import Lens, lens
from gptcli.analysis.prediction import UNFILTERED, Prediction, predict
from gptcli.analysis.surprise import Score, score
from gptcli.checkpoint.loading import Model, load_model
from gptcli.checkpoint.locate import default_model
from gptcli.errors import NEEDS_TEXT, UsageError
from gptcli.generation import generate as generation
from gptcli.generation.conversation import Conversation
from gptcli.generation.decoder import for_decoding
from gptcli.generation.generate import Prompt, Sample, Settings
from gptcli.generation.sampling import Sampling
from gptcli.model.arrays import Array
from gptcli.text.stream import decode_numbers
from gptcli.text.tokens import Tokens

if TYPE_CHECKING:
    from gptcli.training.record import Report


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    quantize: Literal["int8"] | None = None,
    bos: bool = False,
    allow_special: bool = False,
    **edits: Any,
) -> "GPT":
    """Open whatever `-m` takes. `edits` are the flags that change a model, such as `ablate`."""
    if quantize not in (None, "int8"):
        raise UsageError('quantize must be "int8" or None.')
    loaded = load_model(default_model() if model is None else os.fspath(model))
    loaded.tokenizer.bos, loaded.tokenizer.allow_special = bos, allow_special
    loaded = edited(loaded, **edits)
    return GPT(for_decoding(loaded, int8=True) if quantize else loaded.resident())


def train(
    corpus: str | os.PathLike[str] | Sequence[str],
    output: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    resume: bool = False,
    **settings: Any,
) -> "Report":
    """Train as `gpt train` does. `settings` are those of a YAML file; `from_` stands for `from`."""
    from gptcli.training import run
    from gptcli.training.settings import parse_settings

    parsed = parse_settings(
        {name.rstrip("_"): x for name, x in settings.items()} | {"corpus": corpus}
    )
    (last,) = deque(
        run.train(parsed, Path(output) if output else None, resume=resume, overwrite=overwrite),
        maxlen=1,
    )
    assert isinstance(last, run.Finished)
    return last.report


class GPT:
    def __init__(self, model: Model) -> None:
        self._model, self.config = model, model.config

    def tokenize(self, text: str) -> Tokens:
        return self._model.tokenizer.split(text)

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(decode_numbers(self._model.tokenizer, [" ".join(map(str, ids))]))

    def generate(self, prompt: str = "", **options: Any) -> Sample:
        """`options` are the command's: max_tokens, temperature, seed, stop, chat and so on."""
        return self.generate_many([prompt], **options)[0]

    def generate_many(
        self, prompts: Sequence[str], *, samples: int = 1, **options: Any
    ) -> list[Sample]:
        model = self._batched if len(prompts) * samples > 1 else self._single
        return list(generation.generate(model, *self._request(prompts, **options), samples))

    def stream(self, prompt: str = "", **options: Any) -> Iterator[str]:
        (prepared,), settings = self._request([prompt], **options)
        events = generation.stream(self._single, prepared, settings)
        return (event.text for event in events if not isinstance(event, Sample) and event.text)

    def next(self, text: str, *, top: int = 10, **sampling: Any) -> Prediction:
        return next(predict(self._model, [text], [replace(UNFILTERED, **sampling)], top))

    def score(self, text: str) -> Score:
        return score(self._model, [text])[0]

    def attend(
        self,
        text: str,
        *,
        layers: Sequence[int] = (),
        heads: Sequence[int] = (),
        words: bool = False,
    ) -> Attention:
        return attention(self._model, text, layers, heads, words=words)

    def embed(
        self, texts: str | Sequence[str], *, layer: int | None = None, word: str | None = None
    ) -> Array:
        """[width] for one text, and [texts, width] for a list."""
        if not len(texts):
            raise UsageError(NEEDS_TEXT)
        found = embed(self._model, [[texts] if isinstance(texts, str) else texts], layer, word)
        vectors = np.concatenate([each.vectors for each in found])
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    def lens(self, text: str, *, top: int = 5) -> Lens:
        return lens(self._model, text, top=top)

    def activations(self, text: str, *globs: str) -> dict[str, Array]:
        return activations(
            self._model, self._model.read(text).ids, matching_names(self.config, globs or ["*"])
        )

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
