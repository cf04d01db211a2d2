"""The forward pass, stage by stage."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gptcli.analysis.trace import Trace
from gptcli.views.style import BLUE, GREY, caption, chips, line, numbers, percent, quoted, title
from gptcli.views.view import Drawing, Row, View, fields_of

MEANINGS = {
    "ids": "each token's number",
    "embed": "its row of the embedding table",
    "pos_embed": "its position's vector, added to that",
    "ln_embed.normalized": "normalised",
    "resid_pre": "the residual stream enters the layer",
    "ln1.normalized": "normalised",
    "attn.q": "query: what it looks for, per head",
    "attn.k": "key: what it offers",
    "attn.v": "value: what it passes on",
    "attn.rot_q": "query, turned by position",
    "attn.rot_k": "key, turned by position",
    "attn.attn_scores": "q·k for each pair, scaled and masked",
    "attn.pattern": "softmax: attention weights",
    "attn.z": "values, mixed by those weights",
    "attn.z (joined)": "the heads side by side",
    "attn_out": "projected to the stream's width",
    "resid_mid": "added to the stream",
    "ln2.normalized": "normalised",
    "mlp.pre": "feed-forward: widen",
    "mlp.pre_linear": "widen again, to be gated",
    "mlp.post": "activate",
    "mlp_out": "narrow",
    "resid_post": "added to the stream: the layer's output",
    "ln_final.normalized": "normalised one last time",
    "logits": "a score for each next token (largest)",
    "probabilities": "softmax of the scores (largest)",
}


@dataclass
class TraceView(View):
    result: Trace

    def data(self) -> Mapping[str, Any]:
        stages = [
            fields_of(s) | {"meaning": MEANINGS[_inside_layer(s.name)]} for s in self.result.stages
        ]
        return fields_of(self.result) | {"stages": stages}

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
            name = _inside_layer(stage.name)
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
        yield caption(
            "Shapes cover the whole text. Values are this token's first, in head 0. A "
            "norm's full name ends in .normalized."
        )


def _inside_layer(name: str) -> str:
    return name.split(".", 2)[2] if name.startswith("blocks.") else name
