"""Opening a model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from gptcli.api.arguments import Count, Index, checked
from gptcli.api.causes import Causes
from gptcli.api.inputs import as_strings
from gptcli.api.inside import Inside
from gptcli.api.parts import Parts
from gptcli.api.vectors import Vectors
from gptcli.api.vocabulary import Name, model_name
from gptcli.api.writing import Writing
from gptcli.checkpoint.loading import load_model
from gptcli.engine.devices import open_device
from gptcli.engine.policy import Precision
from gptcli.errors import UsageError
from gptcli.running.agreement import require_agreement
from gptcli.running.weights import on_device
lazy from gptcli.analysis.cost import Cost, cost
lazy from gptcli.analysis.edits import edited
lazy from gptcli.analysis.positions import PositionCode, model_positions
lazy from gptcli.analysis.session import Session
lazy from gptcli.analysis.summary import Summary, summarize
lazy from gptcli.api.pair_files import texts_of
lazy from gptcli.checkpoint.export import Export, export


@checked
def load(
    model: Name = None,
    *,
    quantize: Literal["int8"] | None = None,
    precision: Precision = "float32",
    device: str | None = None,
    chat: bool = False,
    bos: bool = False,
    allow_special: bool = False,
    ablate: str | Sequence[str] | None = None,
    ablate_with: str | os.PathLike[str] | Iterable[Any] | None = None,
    steer: str | None = None,
    steer_layer: Index | None = None,
    steer_strength: float | None = None,
    rope_scale: float | None = None,
) -> GPT:
    """Open whatever `-m` takes. With `chat`, each string is a user's turn in the template."""
    if steer is None and (steer_layer, steer_strength) != (None, None):
        raise UsageError("--steer-layer and --steer-strength need --steer.")
    if ablate_with is not None and not ablate:
        raise UsageError("--ablate-with needs --ablate.")
    place, loaded = open_device(device), load_model(model_name(model))
    require_agreement(loaded.config, place)
    transformer = replace(loaded.transformer, precision=place.precision(precision))
    loaded = replace(loaded, transformer=on_device(transformer, place))
    loaded.tokenizer.bos, loaded.tokenizer.allow_special = bos, allow_special
    if ablate or steer is not None or rope_scale is not None:
        parts = ablate if isinstance(ablate, str) else ",".join(ablate or [])
        strength = 1.0 if steer_strength is None else steer_strength
        tokenizer, texts = loaded.tokenizer, None
        if ablate_with is not None:
            texts = texts_of(ablate_with, lambda text: as_strings(tokenizer, [text], chat)[0])
        loaded = edited(loaded, parts, texts, steer, steer_layer, strength, rope_scale)
    opened = GPT(loaded.packed(int8=True) if quantize else loaded, chat)
    opened._options |= {
        "quantize": quantize,
        "precision": transformer.precision,
        "ablate": ablate,
        "ablate_with": ablate_with
        and (
            os.fspath(ablate_with)
            if isinstance(ablate_with, str | os.PathLike)
            else "the given texts"
        ),
        "steer": steer,
        "steer_layer": steer_layer,
        "steer_strength": steer_strength,
        "rope_scale": rope_scale,
    }
    return opened


class GPT(Writing, Vectors, Inside, Causes, Parts):
    """Wherever a call takes a text, it takes token ids or a chat history too.

    A list of those gives a list of results.
    """

    @checked
    def summary(self) -> Summary:
        return summarize(self.name, self._checkpoint.folder)

    @checked
    def positions(self, *, context: Count | None = None) -> PositionCode:
        return model_positions(self._checkpoint.transformer, context)

    @checked
    def cost(self, *, context: Count | Sequence[Count] = ()) -> Cost:
        return cost(self.name, self.config, context)

    @checked
    def session(self, *, seed: Index | None = None) -> Session:
        """For looking again and again while a text changes, as `gpt explore` does."""
        return Session(self._ready(2), seed)

    @checked
    def export(
        self, output: str | os.PathLike[str], *, quantize: Literal["f16", "q8_0"] | None = None
    ) -> Export:
        """As GGUF, for llama.cpp, with a Modelfile beside it for Ollama."""
        if Path(output).suffix.lower() != ".gguf":
            raise UsageError("The name after -o must end in .gguf.")
        stored = load_model(str(self._checkpoint.folder.path.absolute()), thorough=True)
        if self._checkpoint.transformer.edits or stored.config.rope != self.config.rope:
            raise UsageError("A model is exported as it is stored, so open it without edits.")
        return export(replace(stored, name=self.name), Path(output), quantize)
