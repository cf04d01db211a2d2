"""The forward pass as a diagram, with a picture of the numbers at each stage."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gptcli.analysis.explanation import keys_seen
from gptcli.analysis.trace import Trace
from gptcli.analysis.whole_pass import MOST_VALUES, WholePass, too_large, values_in
from gptcli.arrays import Array
from gptcli.engine.cpu.tiles import MASKED
from gptcli.errors import GptError
from gptcli.model.probabilities import softmax
from gptcli.model.taps import inside_layer
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import some_of, whole_percent
from gptcli.views.figures.stages import stories
from gptcli.views.figures.wiring import Wiring
from gptcli.views.packing import packed
from gptcli.views.pages import inline
from gptcli.views.style import counted, percent, quoted
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.chips import Chips
from gptcli.views.svg.diagram import Diagram
from gptcli.views.svg.figure import Figure, Interactive, Section
from gptcli.views.svg.lettering import clipped
from gptcli.views.svg.shading import Scale, shaded, typical_scale, typical_size
from gptcli.views.svg.table import Table
from gptcli.views.svg.theme import INK
from gptcli.views.trace import MEANINGS, ActivationsView, TraceView

_COLUMNS = 16  # the first numbers of each vector, in a stage's picture
_WIDE, _NARROW, _ROWS = 1248, 358, 60
_PICTURES = (
    f"Each picture has a row for each token, and shows its first {_COLUMNS} numbers: blue above "
    "zero, orange below, on a scale of its own. The thick line is the residual stream, and dashes "
    "stand for any other layers."
)


def trace(view: TraceView) -> Figure:
    result = view.result
    token = quoted(result.tokens[result.position])
    sections = [Section(_stage_table(result))]
    if whole := result.whole:
        heading = f"Layer {result.layer} (of 0 to {result.config.layers - 1}), head 0"
        weights = whole.activations[f"blocks.{result.layer}.attn.pattern"][0, result.position]
        seen = keys_seen(result.config, result.layer, result.position, len(weights))
        chips = Chips(
            [result.tokens[key] for key in seen],
            list(map(whole_percent, weights[seen].tolist())),
            weights[seen].tolist(),
            Scale("attention weight", percent=True, root=True),
            size=17,
        )
        sections = [
            Section(
                _diagram(result, partial(_picture, result, whole), result.layer), heading, _PICTURES
            ),
            Section(chips, f"What {token} looks at in that head", half=True),
        ]
    if likeliest := dict(result.prediction[:5]):
        labels, chances = list(map(token_text, likeliest)), {"": list(likeliest.values())}
        bars = Bars(labels, chances, "probability", percent, percent=True)
        sections.append(Section(bars, "What comes after it", half=True))
    return Figure(
        f"The forward pass, following {token} (position {result.position})",
        result.origin,
        sections,
        interactive=Interactive("trace", partial(_page_values, result)),
        width=1200,
    )


def activations(view: ActivationsView) -> Figure:
    rows = [[name, shape, MEANINGS[inside_layer(name)]] for name, shape in view.rows()]
    table = Table(("name", ">shape", "meaning"), rows[:_ROWS])
    note = some_of(_ROWS, len(rows), "arrays")
    return Figure("Arrays, by the names of activations", view.result.origin, [Section(table)], note)


def _stage_table(result: Trace) -> Table:
    """For a pass that was too large to keep."""
    rows = [
        [
            stage.name,
            "×".join(map(str, stage.shape)),
            "  ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in stage.values[:4]),
            MEANINGS[inside_layer(stage.name)],
        ]
        for stage in result.stages
    ]
    return Table(("stage", ">shape", "first values", "meaning"), rows)


def _diagram(
    result: Trace, picture: Callable[[str, float, float], Canvas], layer: int | None = None
) -> Diagram:
    wiring = Wiring(result.config, layer)
    shapes = {inside_layer(stage.name): stage.shape for stage in result.stages}

    def size(name: str) -> str:
        """Of one head; and of one token, for what is as long as the vocabulary."""
        shape = shapes.get(name, [])
        if name in ("ids", "logits", "probabilities"):
            return counted(shape[-1], "id") if name == "ids" else f"{shape[-1]:,}"
        return f"{len(result.tokens)}×{shape[-1]}" if shape else ""

    nodes = [replace(node, shape=size(node.name)) for node in wiring.nodes]
    return Diagram(nodes, wiring.wires, wiring.regions, picture)


def _picture(result: Trace, whole: WholePass, name: str, width: float, height: float) -> Canvas:
    position, kept = result.position, whole.activations
    if name in ("ids", "logits", "probabilities"):
        if name == "ids":
            lines = [token_text(result.tokens[position]), str(result.ids[position])]
        else:
            logits = kept["logits"][position]
            best = f"{logits.max():.2f}" if name == "logits" else percent(softmax(logits).max())
            lines = [token_text(whole.likeliest[position][0]), best]
        canvas = Canvas(height)
        for row, line in enumerate(lines):
            shown = clipped(line, width + 4, 13)
            canvas.text(width / 2, height * (row + 0.5) / 2, shown, size=13, anchor="middle")
        return canvas
    values = _visible(name, kept[name if name in kept else f"blocks.{result.layer}.{name}"])
    if name in ("attn.pattern", "attn.attn_scores"):
        values = values[0]
    else:
        values = (values[:, 0] if values.ndim == 3 else values)[:, :_COLUMNS]
    scale = typical_scale(values)
    levels = np.sqrt(values) if name == "attn.pattern" else scale.levels(values)
    canvas, row_height = (
        shaded(levels, width, height, as_pixels=values.size > 400),
        height / len(values),
    )
    canvas.rect(0, position * row_height, width, row_height, "none", stroke=INK)
    return canvas


def _visible(name: str, values: Array) -> Array:
    """A masked score is a huge negative number, which would swamp the others."""
    return np.where(values > MASKED / 2, values, 0) if "attn_scores" in name else values


def _page_values(result: Trace) -> dict[str, Any]:
    config, whole, count = result.config, result.whole, len(result.tokens)
    if not whole:
        if values_in(config, count) > MOST_VALUES:
            raise too_large(config, count)
        raise GptError("This trace did not keep the whole pass. Ask for it with whole=True.")
    arrays = {
        name: packed(values, 4 if name.endswith("pattern") else _decimals(values))
        for name, every in whole.activations.items()
        if name != "logits"
        for values in [_visible(name, every)]
    }
    data = {
        "tokens": list(map(token_text, result.tokens)),
        "ids": result.ids,
        "start": {"token": result.position, "layer": result.layer},
        "layers": config.layers,
        "heads": config.heads,
        "causal": config.causal,
        "windows": [config.window_of(layer) for layer in range(config.layers)],
        "columns": _COLUMNS,
        "stories": stories(config),
        "arrays": arrays,
        "logits": list(map(_ranked, whole.activations.get("logits", []))),
        "likeliest": [list(map(token_text, row)) for row in whole.likeliest],
        "lens": [[(token_text(label), round(p, 4)) for label, p in row] for row in whole.lens],
    }
    blank = _diagram(result, lambda *_: Canvas())
    return {
        "data": data,
        "title": "The forward pass",
        "note": _PICTURES,
        "across": inline(blank.draw(_WIDE), _WIDE),
        "down": inline(blank.draw(_NARROW), _NARROW),
    }


def _decimals(values: Array) -> int:
    """Two, or more where the numbers are small."""
    return min(max(2, 1 - math.floor(math.log10(typical_size(values) / 2))), 8)


def _ranked(logits: Array) -> dict[str, Any]:
    """Every logit, largest first. Each is given as its step from the last, which packs well."""
    rounded = np.round(np.sort(logits)[::-1].astype(np.float64), 4)
    return {"largest": rounded[0], "drops": packed(-np.diff(rounded, prepend=rounded[0]), 4)}
