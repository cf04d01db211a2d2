"""Words on a map."""

from dataclasses import replace
from typing import Any

import numpy as np

from gptcli.analysis.word_map import WordMap
from gptcli.text.lines import excerpt
from gptcli.views.escaping import visible
from gptcli.views.figures.captions import fragments
from gptcli.views.svg.figure import Figure, Interactive, Section
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.theme import DISTINCT_MARKS, mark
from gptcli.views.word_map import DriftView, WordMapView, axis_names


def word_map(view: WordMapView) -> Figure:
    result, chart = view.result, view.chart()
    return Figure(
        chart.title,
        result.origin,
        [Section(Plot(chart, 420, keys=[(n, mark(c)) for c, n in _clusters(result).items()]))],
        f"Made from {result.method}. The marks show clusters, found in all the dimensions.",
        inputs={"Words": ", ".join(result.words)},
        changes=fragments(result.pieces),
        interactive=Interactive("word_map", lambda: {"data": _page_data(result)}),
    )


def drift(view: DriftView) -> Figure:
    maps = view.result.maps
    last = maps[max(maps)]
    paths = np.stack([each.coordinates[:, :2] for each in maps.values()], axis=1).tolist()
    chart = WordMapView(last).chart(view.frame())
    trails = [replace(label, trail=path) for label, path in zip(chart.labels, paths, strict=True)]
    keys = [(name, mark(cluster)) for cluster, name in _clusters(last).items()]
    return Figure(
        f"Embeddings drifting over {max(maps):,} steps of training",
        view.result.origin,
        [Section(Plot(replace(chart, labels=trails), 420, keys=keys))],
        f"Each line runs from step {min(maps):,} to its word's mark at the last step, whose axes "
        "and clusters these are.",
        inputs={"Words": ", ".join(last.words)},
        changes=fragments(last.pieces),
    )


def _clusters(result: WordMap) -> dict[int, str]:
    """Each is named by its first words. Those that have no mark of their own are one."""
    members: dict[int, list[str]] = {}
    for word, cluster in zip(result.words, result.clusters, strict=True):
        members.setdefault(min(cluster, DISTINCT_MARKS), []).append(excerpt(word, 20))
    return {
        cluster: "other clusters"
        if cluster == DISTINCT_MARKS
        else ", ".join(words[:2]) + (f" and {len(words) - 2} more" if len(words) > 2 else "")
        for cluster, words in sorted(members.items())
    }


def _page_data(result: WordMap) -> dict[str, Any]:
    places = zip(result.words, result.coordinates.tolist(), result.clusters, strict=True)
    return {
        "axes": axis_names(result),
        "points": [
            {"word": visible(word), "at": at, "cluster": min(cluster, DISTINCT_MARKS)}
            for word, at, cluster in places
        ],
        "clusters": [
            {"name": visible(name), "colour": mark(c).colour.light, "outline": mark(c).outline}
            for c, name in _clusters(result).items()
        ],
    }
