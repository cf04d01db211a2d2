"""Lines and labelled points, between two axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gptcli.views.chart import Chart, Point, Series
from gptcli.views.svg.axes import Axis, axis_name, legend, linear_axis, log_axis, number
from gptcli.views.svg.canvas import Canvas, paragraph
from gptcli.views.svg.lettering import SIZE, SMALL, clipped, text_width
from gptcli.views.svg.theme import DASHES, QUIET, Mark, mark

Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Plot:
    chart: Chart
    height: float = 320
    log_y: bool = False
    percent: bool = False  # of y
    keys: Sequence[tuple[str, Mark]] = ()  # for the labelled points

    def draw(self, width: float) -> Canvas:
        chart, top, bottom = self.chart, 8, 8 + self.height
        x_axis, y_axis = self._axes(width)
        left = 30 + max(text_width(number(tick, self.percent), SMALL) for tick in y_axis.ticks)
        right = width - 22

        def pixels(point: Point) -> Point:
            x, y = x_axis.share(point[0]), y_axis.share(point[1])
            return left + x * (right - left), bottom - y * self.height

        plot = Canvas(bottom + 24)
        for tick in y_axis.ticks:
            _, y = pixels((x_axis.low, tick))
            plot.line((left, y), (right, y))
            plot.text(left - 6, y, number(tick, self.percent), QUIET, size=SMALL, anchor="end")
        for tick in x_axis.ticks:
            x, _ = pixels((tick, y_axis.low))
            plot.line((x, top), (x, bottom + 4))
            plot.text(x, bottom + 14, number(tick), QUIET, size=SMALL, anchor="middle")
        plot.line((left, top), (left, bottom), (right, bottom), stroke=QUIET)
        middle = (top + bottom) / 2
        plot.text(8, middle, chart.y_name, QUIET, size=SMALL, anchor="middle", turn=-90)
        for index, series in enumerate(chart.series):
            points = [pixels(point) for point in series.points if math.isfinite(point[1])]
            if points:
                colour, dashes = _mark(index, series).colour, "6 4" if series.reference else None
                plot.line(*points, stroke=colour, stroke_width=2, stroke_dasharray=dashes)
            for point in points if series.marked or len(points) == 1 else ():
                plot.mark(*point, mark(index), 0.75)
        crowded = self._label_points(plot, pixels, (left + 2, top, width, bottom))

        named = [(x.name, _mark(index, x)) for index, x in enumerate(chart.series) if x.name]
        canvas = legend(named, width)
        canvas.append(plot, 2)
        canvas.append(axis_name(chart.x_name, (left + right) / 2, width))
        canvas.append(legend(self.keys, width), 6)
        if crowded:
            lack = f"{crowded:,} of the points have no room for a label."
            canvas.append(paragraph(lack, width, QUIET, size=SMALL), 4)
        return canvas

    def _axes(self, width: float) -> tuple[Axis, Axis]:
        chart, across, up = self.chart, (width - 80) / 64, self.height / 44
        points = [point for series in chart.series for point in series.points]
        points += [*(label.point for label in chart.labels), *chart.frame]
        xs, ys = zip(*points or [(1, 1)], strict=True)
        return (
            log_axis(xs, across, 2)
            if chart.log_x
            else linear_axis(xs, across, tight=not chart.labels),
            log_axis(ys, up, 10) if self.log_y else linear_axis(ys, up),
        )

    def _label_points(self, plot: Canvas, pixels: Callable[[Point], Point], room: Box) -> int:
        """Each label goes to the nearest free place. Returns how many found none."""
        labels, crowded = self.chart.labels, 0
        places = [pixels(label.point) for label in labels]
        taken: list[Box] = [(x - 5, y - 5, x + 5, y + 5) for x, y in places]
        for label in labels:
            if label.trail:
                colour = mark(label.group).colour
                plot.line(*map(pixels, label.trail), stroke=colour, opacity=0.45)
        for label, (x, y) in zip(labels, places, strict=True):
            plot.mark(x, y, mark(label.group))
            text = clipped(label.text, 160)
            free = (box for box in _places(x, y, text_width(text)) if _is_free(box, taken, room))
            if not (box := next(free, None)):
                crowded += 1
                continue
            taken.append(box)
            middle = (box[1] + box[3]) / 2
            if abs(middle - y) > SIZE:
                end = box[0] if box[0] > x else box[2]
                plot.line((x, y), (end, middle), stroke=mark(label.group).colour)
            plot.text(box[0], middle, text)
        return crowded


def _mark(index: int, series: Series) -> Mark:
    return DASHES if series.reference else mark(index)


def _places(x: float, y: float, size: float) -> list[Box]:
    return [
        (left, y + shift - 8, left + size, y + shift + 8)
        for shift in (0, -12, 12, -24, 24, -36, 36, -50, 50)
        for left in (x + 9, x - 9 - size)
    ]


def _is_free(box: Box, taken: Sequence[Box], room: Box) -> bool:
    left, top, right, bottom = box
    is_inside = room[0] <= left and room[1] <= top and right <= room[2] and bottom <= room[3]
    return is_inside and not any(
        left < other[2] and other[0] < right and top < other[3] and other[1] < bottom
        for other in taken
    )
