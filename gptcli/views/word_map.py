"""Words on a map."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.text import Text

from gptcli.analysis.word_map import WordMap
from gptcli.arrays import Array
from gptcli.views.chart import Chart, Label, Point, group_colour, group_mark
from gptcli.views.embedding import pieces_note
from gptcli.views.escaping import visible
from gptcli.views.style import caption, title
from gptcli.views.view import Drawing, Row, View
lazy from gptcli.analysis.history import Drift

_HEADER = ("word", "x", "y", "z", "cluster")


def axis_names(result: WordMap) -> list[str]:
    shares = zip(result.axes, result.shares, strict=True)
    return [f"axis {axis}, {share:.0%} of the variance" for axis, share in shares]


@dataclass
class WordMapView(View):
    result: WordMap

    def data(self) -> Mapping[str, Any]:
        points = [dict(zip(_HEADER, row, strict=True)) for row in self.rows()]
        return {
            "points": points,
            "axes": self.result.axes,
            "variance": self.result.shares,
            "method": self.result.method,
        }

    def array(self) -> Array:
        return self.result.coordinates

    def header(self) -> Sequence[str]:
        return _HEADER

    def rows(self) -> Iterable[Row]:
        r = self.result
        return (
            (w, *at, c)
            for w, at, c in zip(r.words, r.coordinates.tolist(), r.clusters, strict=True)
        )

    def draw(self, width: int) -> Drawing:
        r, chart = self.result, self.chart()
        yield from (title(chart.title), "", *chart.draw(width, 12 if len(r.words) < 10 else 18))
        yield from (caption(f"Across: {chart.x_name}. Up: {chart.y_name}."), "")
        for cluster in sorted(set(r.clusters)):
            members = [
                word for word, own in zip(r.words, r.clusters, strict=True) if own == cluster
            ]
            yield Text(
                f"{group_mark(cluster)} {visible(', '.join(members))}", group_colour(cluster)
            )
        yield caption(f"Made from {r.method}. Clusters use every dimension.")
        yield from pieces_note(r.pieces)

    def chart(self, frame: Sequence[Point] = ()) -> Chart:
        r = self.result
        x_name, y_name, _ = axis_names(r)
        labels = [
            Label(w, (x, y), c)
            for w, (x, y, _), c in zip(r.words, r.coordinates.tolist(), r.clusters, strict=True)
        ]
        return Chart(
            f"{len(r.words)} words, flattened by PCA", x_name, y_name, labels=labels, frame=frame
        )


@dataclass
class DriftView(View):
    """The same words at several steps of training, marked by the clusters in which they end."""

    result: Drift

    def data(self) -> Mapping[str, Any]:
        frames = [
            {"step": step, **WordMapView(each).data()} for step, each in self.result.maps.items()
        ]
        return {"metrics": self.result.metrics, "frames": frames}

    def header(self) -> Sequence[str]:
        return "step", *_HEADER

    def rows(self) -> Iterable[Row]:
        return (
            (step, *row)
            for step, each in self.result.maps.items()
            for row in WordMapView(each).rows()
        )

    def draw(self, width: int) -> Drawing:
        steps, last = list(self.result.maps), self.result.maps[max(self.result.maps)]
        for step in dict.fromkeys([steps[0], steps[min(1, len(steps) - 1)], steps[-1]]):
            view = WordMapView(replace(self.result.maps[step], clusters=last.clusters))
            yield title(
                f"Step {step:,}: these two axes show "
                f"{sum(view.result.shares[:2]):.0%} of the variance"
            )
            yield from view.chart(self.frame()).draw(width, 11)
        yield caption(
            "Each map has the axes and the scale of the last. Marks show the final clusters."
        )
        yield from pieces_note(last.pieces)

    def frame(self) -> list[Point]:
        return [
            (x, y) for each in self.result.maps.values() for x, y, _ in each.coordinates.tolist()
        ]
