"""Words on a map."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gptcli.analysis.word_map import WordMap
from gptcli.model.arrays import Array
from gptcli.views.chart import Chart, Label, group_colour, group_mark
from gptcli.views.embedding import pieces_note
from gptcli.views.escaping import visible
from gptcli.views.pages import render
from gptcli.views.style import caption, title
from gptcli.views.view import Drawing, Row, View

_HEADER = ("word", "x", "y", "z", "cluster")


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

    def svg(self) -> str:
        return self.chart().svg()

    def html(self) -> str:
        r = self.result
        points = [
            {"word": visible(word), "at": at, "colour": group_colour(cluster)}
            for word, at, cluster in zip(r.words, r.coordinates.tolist(), r.clusters, strict=True)
        ]
        summary = (
            f"Made from {r.method}. These three axes show {sum(r.shares):.0%} of the variance."
        )
        return render("cloud.html", points=points, summary=summary)

    def chart(self, heading: str = "") -> Chart:
        r = self.result
        x_name, y_name = (
            f"axis {axis}, {share:.0%} of the variance"
            for axis, share in zip(r.axes[:2], r.shares, strict=False)
        )
        labels = [
            Label(w, (x, y), c)
            for w, (x, y, _), c in zip(r.words, r.coordinates.tolist(), r.clusters, strict=True)
        ]
        return Chart(
            heading or f"{len(r.words)} words, flattened by PCA", x_name, y_name, labels=labels
        )
