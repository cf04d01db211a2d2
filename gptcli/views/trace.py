"""The forward pass, stage by stage."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gptcli.analysis.activations import Activations
from gptcli.analysis.trace import Trace
from gptcli.model.taps import SITES, inside_layer
from gptcli.views.style import (
    BLUE,
    GREY,
    caption,
    chips,
    line,
    numbers,
    percent,
    quoted,
    table,
    title,
)
from gptcli.views.view import Drawing, Row, View, fields_of

MEANINGS = {name: site.meaning for name, site in SITES.items()} | {
    "ids": "each token's number",
    "attn.z (joined)": "the heads side by side",
    "logits": "a score for each next token (largest)",
    "probabilities": "softmax of the scores (largest)",
}


@dataclass
class ActivationsView(View):
    """The arrays themselves go into a .safetensors file. This lists them."""

    result: Activations

    def data(self) -> Mapping[str, Any]:
        return dict(self.result)

    def header(self) -> Sequence[str]:
        return "name", "shape"

    def rows(self) -> list[list[str]]:
        return [[name, "×".join(map(str, x.shape))] for name, x in self.result.items()]

    def draw(self, width: int) -> Drawing:
        yield table(self.header(), self.rows())


@dataclass
class TraceView(View):
    result: Trace

    def data(self) -> Mapping[str, Any]:
        stages = [
            fields_of(s) | {"meaning": MEANINGS[inside_layer(s.name)]} for s in self.result.stages
        ]
        names = ("tokens", "ids", "position", "layer", "stages", "prediction")
        return {name: getattr(self.result, name) for name in names} | {"stages": stages}

    def header(self) -> Sequence[str]:
        return "stage", "shape", *(f"value_{i}" for i in range(8))

    def rows(self) -> Iterable[Row]:
        return ([s.name, "x".join(map(str, s.shape)), *s.values] for s in self.result.stages)

    def draw(self, width: int) -> Drawing:
        trace = self.result
        yield title(
            f"Following {quoted(trace.tokens[trace.position])} (position "
            f"{trace.position}) through the model"
        )
        start = max(trace.position - 11, 0)
        yield Text.assemble("… " if start else "", chips(trace.tokens[start : start + 12]))
        yield ""
        shapes = ["×".join(map(str, stage.shape)) for stage in trace.stages]
        column = max(map(len, shapes))
        for stage, shape in zip(trace.stages, shapes, strict=True):
            name = inside_layer(stage.name)
            other = name != stage.name and not stage.name.startswith(f"blocks.{trace.layer}.")
            if name == "resid_pre":
                yield line(
                    (f"layer {trace.layer}, whose names start with blocks.{trace.layer}.", "bold")
                )
            label = (
                f"layer {stage.name.split('.')[1]}" if other else "  " * (name != stage.name) + name
            )
            values = (
                " ".join(map(str, stage.values))
                if name == "ids"
                else numbers(stage.values, min(width - 19 - column, 18))
            )
            yield line(
                (f"{label.removesuffix('.normalized'):<18}", "bold" if other else ""),
                (f"{shape:>{column}} ", BLUE),
                textwrap.shorten(values, 15, placeholder=" …").ljust(16)
                if name == "ids"
                else values.ljust(16),
                ("the same stages, other weights" if other else MEANINGS[name], GREY),
            )
        if trace.prediction:
            yield ""
            yield Text(
                "Next: "
                + "  ".join(f"{quoted(t)}\xa0{percent(p)}" for t, p in trace.prediction[:4])
            )
        if 0 < (window := trace.config.window_of(trace.layer)) <= trace.position:
            yield caption(
                f"This layer sees a window of {window:,} tokens, so its scores and weights are "
                f"shown from position {trace.position + 1 - window:,}."
            )
        yield caption(
            "Shapes cover the whole text. Values are this token's first, in head 0. A "
            "norm's full name ends in .normalized."
        )
