"""Horizontal bars, each with its number."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gptcli.views.svg.axes import axis_name, legend, linear_axis, number
from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.lettering import SMALL, clipped, text_width
from gptcli.views.svg.theme import BLUE, INK, ORANGE, QUIET, WHISKER, Colour, Mark, mark

_SQUARE = mark(1).outline


@dataclass(frozen=True)
class Bars:
    labels: Sequence[str]
    series: Mapping[str, Sequence[float | str]]  # a string says why a row has no bar
    axis: str
    spell: Callable[[float], str] = "{:.2f}".format
    percent: bool = False
    signs: tuple[str, str] | None = None  # what it means to be above zero, and below
    marked: Mapping[int, str] = field(default_factory=dict)  # rows that stand out, and why
    long: bool = False  # the labels are sentences, and each stands above its bar
    ranges: Sequence[tuple[float, float]] = ()  # a whisker for each row
    range_name: str = ""
    reach: float = 0.0  # the axis goes at least this far

    def draw(self, width: float) -> Canvas:
        values = [x for row in self.series.values() for x in row if not isinstance(x, str)]
        values += [end for ends in self.ranges for end in ends]
        longest = max((text_width(label) for label in self.labels), default=0)
        left, above = (10, 20) if self.long else (min(longest, width * 0.42) + 10, 0)
        numbers = max((text_width(self.spell(x), SMALL) for x in values), default=0) + 8
        start = left + (numbers if min(values, default=0) < 0 else 0)
        length = width - start - max(numbers, 24)
        axis = linear_axis([0.0, self.reach, *values], min(max(length / 60, 4), 10), tight=True)
        thickness = 16 if len(self.series) == 1 else 14
        step = above + thickness * len(self.series) + (7 if len(self.labels) <= 16 else 4)

        def x_of(value: float) -> float:
            return start + length * axis.share(value)

        plot = Canvas(step * len(self.labels) + 22)
        for tick in axis.ticks:
            label, bottom = number(tick, self.percent), plot.height - 22
            plot.line((x_of(tick), bottom), (x_of(tick), bottom + 4), stroke=QUIET)
            plot.text(x_of(tick), bottom + 13, label, QUIET, size=SMALL, anchor="middle")
        for row, label in enumerate(self.labels):
            middle = (row + 0.5) * step + above / 2
            if self.long:
                plot.text(x_of(0) + 5, middle - 18, clipped(label, width - x_of(0) - 5))
            else:
                plot.text(left - 8, middle, clipped(label, left - 10), anchor="end")
            for index, series in enumerate(self.series.values()):
                y = middle + (index - (len(self.series) - 1) / 2) * thickness
                if isinstance(value := series[row], str):
                    plot.text(x_of(0) + 5, y, value, QUIET, size=SMALL)
                    continue
                low, high = sorted((x_of(0), x_of(value)))
                colour = self._colour(index, row, value)
                plot.rect(low, y - thickness / 2 + 1, high - low, thickness - 2, colour)
                if self.ranges:
                    least, most = map(x_of, self.ranges[row])
                    whisker = f"M{least:.1f} {y - 4}v8m0-4H{most:.1f}m0-4v8"
                    plot.add("path", d=whisker, fill="none", stroke=INK)
                    low, high = min(low, least), max(high, most)
                if value < 0:
                    plot.text(low - 4, y, self.spell(value), size=SMALL, anchor="end")
                else:
                    plot.text(high + 4, y, self.spell(value), size=SMALL)
        plot.line((x_of(0), 0), (x_of(0), plot.height - 22), stroke=QUIET)
        plot.line((start, plot.height - 22), (start + length, plot.height - 22), stroke=QUIET)

        canvas = legend(self._keys(), width)
        canvas.append(plot, 4)
        canvas.append(axis_name(self.axis, start + length / 2, width))
        return canvas

    def _colour(self, series: int, row: int, value: float) -> Colour:
        return ORANGE if row in self.marked or (self.signs and value < 0) else mark(series).colour

    def _keys(self) -> list[tuple[str, Mark]]:
        keys = [(name, mark(index).colour) for index, name in enumerate(self.series) if name]
        keys += zip(self.signs or (), (BLUE, ORANGE), strict=False)
        keys += [(reason, ORANGE) for reason in dict.fromkeys(self.marked.values())]
        whisker = [(self.range_name, WHISKER)] if self.ranges else []
        return [*((name, Mark(colour, _SQUARE)) for name, colour in keys), *whisker]
