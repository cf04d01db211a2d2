"""A model's shape: its summary, and what it costs to run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Any

from rich.table import Table

from gptcli.analysis.cost import ContextCost, Cost
from gptcli.analysis.summary import Summary
from gptcli.limits import format_bytes
from gptcli.model.config import Config, Pattern, layers_with
from gptcli.views.style import ORANGE, bar, caption, magnitude, percent, table, title
from gptcli.views.view import Cells, Drawing, Row, View

HOW_IT_COUNTS = (
    "Doubling the text doubles the matrices' work and the cache, and quadruples attention's. "
    "A multiply-add counts as two FLOPs, masked pairs as none, and the cache at 16 bits. "
    "A layer with a sliding window counts only that. * is the model's own context."
)
_ACTIVATIONS = {
    "relu": "ReLU",
    "relu2": "ReLU²",
    "silu": "SiLU",
    "gelu": "GELU",
    "gelu_tanh": "GELU (tanh)",
}


def which_layers(config: Config, pattern: Pattern) -> str:
    count = layers_with(pattern, config.layers)
    return "every layer" if count == config.layers else f"{count} of the {config.layers} layers"


def activation_name(config: Config) -> str:
    return _ACTIVATIONS.get(config.activation, config.activation)


def _sizes(config: Config) -> dict[str, int]:
    names = (
        "layers",
        "heads",
        "width",
        "context",
        "vocab_size",
        "kv_heads",
        "head_width",
        "mlp_width",
    )
    return {name: getattr(config, name) for name in names}


def _parts_table(parts: Mapping[str, int], width: int) -> Table:
    total = sum(parts.values())
    return table(
        ("part", ">parameters", ">share", ""),
        (
            [part, f"{count:,}", percent(count / total), bar(count / total, width - 40)]
            for part, count in parts.items()
        ),
    )


@dataclass
class SummaryView(View):
    result: Summary

    def data(self) -> Mapping[str, Any]:
        return self._facts() | {"parts": self.result.parts, "tensors": self.result.tensors}

    def header(self) -> Sequence[str]:
        return "name", "value"

    def rows(self) -> Iterable[Row]:
        return self._facts().items()

    def draw(self, width: int) -> Drawing:
        yield from (title(self.heading()), "")
        yield table(("", ""), ([caption(name), fact] for name, fact in self.described().items()))
        yield from ("", _parts_table(self.result.parts, width), "", table(*self.tensors()))

    def heading(self) -> str:
        summary, kind = self.result, "decoder" if self.result.config.causal else "encoder"
        return f"{summary.name}: {summary.parameters:,} parameters ({summary.architecture} {kind})"

    def described(self) -> dict[str, str]:
        summary, c = self.result, self.result.config
        sharing = f", sharing {c.kv_heads} sets of keys and values" if c.kv_heads < c.heads else ""
        cache = f"; a full KV cache {format_bytes(summary.kv_cache_bytes)}" if c.causal else ""
        window = f"; a window of {c.window:,} in {which_layers(c, c.window_layers)}" * bool(
            c.window
        )
        rotated = "" if all(c.rope_layers) else f" in {which_layers(c, c.rope_layers)}"
        rotated += " with YaRN" * bool(c.rope.yarn) + ", and a bias by distance" * bool(
            c.distance_buckets
        )
        normed = "after" if c.post_norm else "before"
        if c.output_norm:
            normed = "before and on the output of" if c.input_norm else "on the output of"
        return {
            "layers": f"{c.layers}, each of width {c.width}",
            "attention": f"{c.heads} heads of {c.head_width}{sharing}{window}",
            "feed-forward": (
                f"{c.width} → {c.mlp_width} → {c.width}, {'gated ' * c.gated}{activation_name(c)}"
            ),
            "norm": (f"{'RMSNorm' if c.norm == 'rms' else 'LayerNorm'}, {normed} each branch"),
            "context": f"{c.context:,} tokens; positions: {c.positions}{rotated}",
            "vocabulary": (
                f"{c.vocab_size:,} tokens{'; the same table reads and writes them' * c.tied}"
            ),
            "memory": (
                f"weights {format_bytes(summary.weight_bytes)} in {summary.tensors[0].dtype}{cache}"
            ),
        }

    def tensors(self) -> Cells:
        return ("tensor", ">shape", ">copies"), [
            [
                t.name.replace("blocks.0.", "blocks.*."),
                " × ".join(map(str, t.shape)),
                str(self.result.config.layers if "blocks" in t.name else 1),
            ]
            for t in self.result.tensors
            if t.name.startswith("blocks.0.") or not t.name.startswith("blocks.")
        ]

    def _facts(self) -> dict[str, Any]:
        s = self.result
        return {
            "model": s.name,
            "folder": s.folder,
            "architecture": s.architecture,
            "parameters": s.parameters,
            **_sizes(s.config),
            "positions": s.config.positions,
            "causal": s.config.causal,
            "weight_bytes": s.weight_bytes,
            "kv_cache_bytes": s.kv_cache_bytes,
        }


@dataclass
class CostView(View):
    result: Cost

    def data(self) -> Mapping[str, Any]:
        cost = self.result
        return {
            "model": cost.name,
            "parameters": cost.parameters,
            **_sizes(cost.config),
            "parts": cost.parts,
            "contexts": cost.contexts,
        }

    def header(self) -> Sequence[str]:
        return [spec.name for spec in fields(ContextCost)]

    def rows(self) -> Iterable[Row]:
        return map(astuple, self.result.contexts)

    def draw(self, width: int) -> Drawing:
        cost, c = self.result, self.result.config
        yield title(f"{cost.name}: {cost.parameters:,} parameters")
        yield caption(f"{self.shape()}.")
        yield from (
            "",
            _parts_table(cost.parts, width),
            "",
            title("FLOPs to read a text, and its KV cache"),
        )
        earlier = [None, *cost.contexts]
        yield table(
            (
                ">tokens",
                ">matrices",
                ">attention",
                ">total",
                ">growth",
                ">KV cache",
                ">attention",
                "",
            ),
            (
                [
                    f"{'*' * (row.context == c.context)}{row.context:,}",
                    magnitude(row.linear_flops),
                    magnitude(row.attention_flops),
                    magnitude(row.flops),
                    f"×{row.flops / before.flops:.2f}" if before else "",
                    format_bytes(row.kv_cache_bytes) if c.causal else "none",
                    percent(row.attention_share),
                    bar(row.attention_share, width - 70, ORANGE),
                ]
                for before, row in zip(earlier, cost.contexts, strict=False)
            ),
        )
        yield ""
        yield caption(HOW_IT_COUNTS)

    def shape(self) -> str:
        c = self.result.config
        return (
            f"{c.layers} layers of width {c.width:,}, {c.heads} heads, {c.vocab_size:,} "
            f"tokens; {format_bytes(2 * self.result.parameters)} at 16 bits"
        )
