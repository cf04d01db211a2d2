"""Vectors, and how near they are to each other."""

from itertools import combinations

import numpy as np

from gptcli.analysis.embedding import Similarities
from gptcli.arrays import Array
from gptcli.result import Origin
from gptcli.text.lines import excerpt
from gptcli.views.chart import Chart, Series
from gptcli.views.embedding import SimilaritiesView, TokenVectorsView, VectorView
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import fragments, some_of
from gptcli.views.neighbours import NeighboursView
from gptcli.views.search import FileSearchView, SearchView, flowing, place
from gptcli.views.style import counted
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.shading import Scale, typical_scale
from gptcli.views.svg.table import Table

_ROWS, _NAMED, _PLOTTED = 100, 8, 4
_COSINE = "{:.3f}".format


def vector(view: VectorView) -> Figure:
    values = view.vector
    across = next(n for n in (16, 32, 64, len(values)) if len(values) <= 24 * n)
    rows = np.pad(values, (0, -len(values) % across)).reshape(-1, across)
    grid = HeatMap(
        rows,
        Side("dimension", [str(row * across) for row in range(len(rows))]),
        Side("plus"),
        typical_scale(values),
        "{:.2f}".format,
    )
    title, note = f"A text as {len(values):,} numbers", f"{view.method.capitalize()}."
    return Figure(title, view.origin, [Section(grid)], note, inputs={"Text": view.text})


def token_vectors(view: TokenVectorsView) -> Figure:
    result = view.result
    grid = HeatMap(
        result.vectors,
        Side("token", list(map(token_text, result.tokens))),
        Side("dimension"),
        typical_scale(result.vectors),
        "{:.2f}".format,
    )
    count, width = result.vectors.shape
    title = f"Each token's row of the embedding table: {count:,} × {width:,}"
    return Figure(
        title, result.origin, [Section(grid)], "A token has the same row in every sentence."
    )


def similarities(view: SimilaritiesView) -> Figure:
    result = view.result
    numbers = [str(index) for index in range(len(result.texts))]
    labels = [f"{index}: {excerpt(text, 60)}" for index, text in enumerate(result.texts)]
    scale = Scale("cosine similarity", signed=bool(result.similarity.min() < 0))
    grid = HeatMap(
        result.similarity, Side("text", labels), Side("text", numbers), scale, "{:.2f}".format
    )
    sections = [Section(grid, note=f"Of {result.method}.", half=True)]
    if result.by_layer is not None and len(result.texts) <= _PLOTTED:
        note = "" if result.baseline is None else view.baseline_note()
        sections.insert(0, Section(Plot(_by_layer(result, result.by_layer), 280), "", note, True))
    elif result.baseline is not None and result.layer is not None:
        note = f"Of {result.method}. Different words get {result.baseline[result.layer + 1]:.2f}."
        sections = [Section(grid, note=note)]
    named = {f"Text {index}": text for index, text in enumerate(result.texts)}
    return Figure(
        f"How context moves “{result.word}”" if result.word else "How alike the texts are",
        result.origin,
        sections,
        inputs=named if len(named) <= _NAMED else {"Texts": " | ".join(result.texts)},
    )


def _by_layer(result: Similarities, cosines: Array) -> Chart:
    series = [
        Series(f"texts {a} and {b}", list(enumerate(cosines[:, a, b].tolist())), marked=True)
        for a, b in combinations(range(len(result.texts)), 2)
    ]
    if result.baseline is not None:
        series.append(Series("baseline", list(enumerate(result.baseline.tolist())), reference=True))
    return Chart("", "layers passed (0 is the input)", "cosine similarity", series)


def neighbours(view: NeighboursView) -> Figure:
    result, shown = view.result, view.result.neighbors[:_ROWS]
    labels = [token_text(each.token) for each in shown]
    bars = Bars(labels, {"": [each.similarity for each in shown]}, "cosine similarity", _COSINE)
    return Figure(
        f"Nearest to {excerpt(result.query, 60)} in the embedding table",
        result.origin,
        [Section(bars)],
        some_of(len(shown), len(result.neighbors), "neighbours"),
        inputs={"Query": result.query},
        changes=fragments(result.pieces),
    )


def search(view: SearchView) -> Figure:
    result, shown = view.result, view.result.matches[:_ROWS]
    labels, cosines = [each.text for each in shown], [each.similarity for each in shown]
    return Figure(
        f"The closest in meaning, of {counted(result.searched, 'line')}",
        result.origin,
        [
            Section(
                Bars(labels, {"": cosines}, "cosine similarity to the query", _COSINE, long=True)
            )
        ],
        some_of(len(shown), len(result.matches), "matches"),
        changes=_layer_taken(result.origin),
    )


def file_search(view: FileSearchView) -> Figure:
    result, shown = view.result, view.result.matches[:_ROWS]
    labels = [f"{rank}. {place(match)}" for rank, match in enumerate(shown, 1)]
    cosines = {"": [match.similarity for match in shown]}
    bars = Bars(labels, cosines, "cosine similarity to the query", _COSINE, long=True)
    rows = [(label, flowing(match)) for label, match in zip(labels, shown, strict=True)]
    return Figure(
        f"The closest in meaning, of {view.extent()}",
        result.origin,
        [Section(bars), Section(Table(("file and line", "passage"), rows))],
        some_of(len(shown), len(result.matches), "matches"),
        changes=_layer_taken(result.origin),
    )


def _layer_taken(origin: Origin) -> list[str]:
    layer = origin.options.get("layer")
    return [] if layer is None else [f"vectors taken after layer {layer}"]
