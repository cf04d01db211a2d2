"""Attention: its matrices, and one row worked through."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gptcli.analysis.attention import Attention, shrunk
from gptcli.arrays import Array, largest
from gptcli.errors import GptError
from gptcli.views.attention import FIGURE_THUMBNAIL, AttentionView
from gptcli.views.escaping import token_text
from gptcli.views.explanation import ExplanationView
from gptcli.views.figures.captions import some_of, whole_percent
from gptcli.views.packing import packed
from gptcli.views.style import percent, quoted
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.canvas import Panel
from gptcli.views.svg.figure import Figure, Interactive, Section
from gptcli.views.svg.heat_map import HeatMap, Side, Thumbnails
from gptcli.views.svg.shading import Scale, signed_scale

MOST_PAGE_VALUES = 100_000_000
_FINE_VALUES = 4_000_000  # up to here a page keeps hundredths of a percent, and above it tenths
_KEYS, _DIMENSIONS = 12, 8
_SHARE = Scale("share of the row's attention", percent=True, root=True)
_LONG = 100  # tokens, past which attention is spread thin and needs a shorter scale
_THIN_SHARE = replace(_SHARE, name=f"{_SHARE.name}; the full shade is 20% or more", high=0.2)


def attention(view: AttentionView) -> Figure:
    result = view.result
    unit, first = "word" if result.words else "token", int(result.sink_removed)
    labels = list(map(token_text, result.tokens))
    panel: Panel = HeatMap(
        result.mean,
        Side(f"{unit} that looks (query)", labels, first),
        Side(f"{unit} that is looked at (key)", labels, first),
        _SHARE if len(labels) <= _LONG else _THIN_SHARE,
        whole_percent,
        square=True,
        causal=result.causal,
        first_columns=result.first_keys.min(axis=0).tolist(),
    )
    if view.thumbnails and result.attention is not None:
        matrices = [
            (f"{layer}.{head}", shrunk(result.attention[slot, place], FIGURE_THUMBNAIL))
            for slot, layer in enumerate(result.layers)
            for place, head in enumerate(result.heads)
        ]
        panel = Thumbnails(matrices, _SHARE, len(result.heads))
    changes = ["the tokens of each word merged"] * result.words
    if result.sink_removed:
        changes.append(
            f"no sink: the first {unit}, {quoted(result.first)}, took {result.sink_share:.0%}; "
            "it is left out and each row is rescaled"
        )
    return Figure(
        f"Attention: {view.selection()}",
        result.origin,
        [Section(panel)],
        f"Rows look, columns are looked at, and each row sums to 100%. {view.windows()}".strip(),
        changes=changes,
        interactive=Interactive("attention", partial(_page_values, view)),
        width=960 if view.thumbnails else 720,
    )


def _page_values(view: AttentionView) -> dict[str, Any]:
    result = view.result
    heads = _every_head(result)
    decimals = 4 if heads.size <= _FINE_VALUES else 3
    data = {
        "tokens": list(map(token_text, result.tokens)),
        "first": int(result.sink_removed),
        "unit": "word" if result.words else "token",
        "layers": result.layers,
        "heads": result.heads,
        "causal": result.causal,
        "firstKeys": [first.tolist() if first.any() else [] for first in result.first_keys],
        "fullShade": (_SHARE if len(result.tokens) <= _LONG else _THIN_SHARE).high,
        "mean": packed(result.mean, 4),
        "matrices": [packed(matrix, decimals) for matrix in heads],
        "thumbnails": packed(np.stack([shrunk(matrix, FIGURE_THUMBNAIL) for matrix in heads]), 2),
    }
    return {"data": data, "title": f"Attention: {view.scope()}"}


def _every_head(result: Attention) -> Array:
    """[layer × head, query, key]."""
    size = len(result.tokens)
    if result.attention is None or result.attention.shape[-1] < size:
        raise GptError("The page needs every head in full. Leave out each_head and shrink_to.")
    if result.attention.size > MOST_PAGE_VALUES:
        raise GptError(
            f"The page would hold {result.attention.size:,} numbers, and the limit is "
            f"{MOST_PAGE_VALUES:,}. Choose fewer heads with --layer or --head, "
            "or shorten the text."
        )
    return result.attention.reshape(-1, size, size)


def explanation(view: ExplanationView) -> Figure:
    result = view.result
    shown = sorted(largest(result.weights, _KEYS).tolist())
    seen = [i for i in shown if not result.masked[i]]
    labels = {i: f"{i} {token_text(result.tokens[i])}" for i in shown}
    scores = result.scores[shown].tolist()
    weights = ["masked" if result.masked[i] else float(result.weights[i]) for i in shown]

    def vectors(names: list[str], rows: list[Array]) -> HeatMap:
        values = np.stack(rows)[:, :_DIMENSIONS]
        dimensions = Side(f"dimension (the first {values.shape[1]} of {len(result.q)})")
        scale = signed_scale("value", values)
        return HeatMap(values, Side("", names), dimensions, scale, "{:.2f}".format, tallest=240)

    turned = ", turned by position" if result.rotated else ""
    keys = vectors(["query q", *labels.values()], [result.q, *result.k[shown]])
    mixed = vectors([*(labels[i] for i in seen), "output"], [*result.v[seen], result.output])
    steps = f"q·k × {result.scale:.3g}{view.adjustments()}"
    matches = Bars(list(labels.values()), {"": scores}, f"score: {steps}")
    shares = Bars(list(labels.values()), {"": weights}, "weight", percent, percent=True)
    return Figure(
        f"How {quoted(result.tokens[result.position])} (position {result.position}) attends in "
        f"head {result.layer}.{result.head}",
        result.origin,
        [
            Section(keys, f"1. Its query, and each token's key{turned}", half=True),
            Section(matches, "2. How well each key matches the query", half=True),
            Section(shares, "3. The softmax of the scores", half=True),
            Section(mixed, "4. The tokens' values, mixed by those weights", half=True),
        ],
        some_of(len(shown), len(result.tokens), "tokens", "heaviest"),
    )
