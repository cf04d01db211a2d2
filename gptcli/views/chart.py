"""Line and scatter charts, and how a terminal draws them. svg/plot.py draws them as figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from gptcli.views.escaping import in_place, visible
from gptcli.views.style import GREY, SERIES, caption, fitted, line, magnitude, widest
from gptcli.views.view import Drawing

Point = tuple[float, float]
_BRAILLE = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # a cell's 4 × 2 dots
_MARKS = "●◆■▲▼○◇□"


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    marked: bool = False  # the points themselves stand out on the line
    reference: bool = False  # something to compare the others with: grey and dashed in a figure


@dataclass(frozen=True)
class Label:
    text: str
    point: Point
    group: int = 0
    trail: Sequence[Point] = ()  # where it came from


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    y_name: str
    series: Sequence[Series] = ()
    labels: Sequence[Label] = ()
    log_x: bool = False
    frame: Sequence[Point] = ()  # more points that the axes must cover

    def draw(self, width: int, height: int = 10) -> Drawing:
        (left, right), (bottom, top) = self._bounds
        gutter = 7 if self.series else 0
        canvas = _Canvas(max(width - gutter - 2, 8), height)
        for index, series in enumerate(self.series):
            canvas.path([self._place(point) for point in series.points], group_colour(index))
        for index, series in enumerate(self.series):
            for point in series.points if series.marked else ():
                canvas.put(*canvas.cell(self._place(point)), group_mark(index), group_colour(index))
        crowded = canvas.annotate([(self._place(each.point), each) for each in self.labels])

        ticks = {
            0: top,
            height // 2: top - (top - bottom) * (height // 2) / (height - 1),
            height - 1: bottom,
        }
        for row, text in enumerate(canvas.rows()):
            tick = f"{ticks[row]:6.2f} ┤" if row in ticks else " " * gutter + "│"
            yield line((tick if self.series else "│", GREY), text)
        yield line((" " * gutter + "└" + "─" * canvas.width, GREY))
        if self.series:
            ends = [magnitude(2**x if self.log_x else x) for x in (left, right)]
            middle = self.x_name.center(canvas.width + 1 - sum(map(len, ends)))
            yield line((" " * gutter + ends[0] + middle + ends[1], GREY))
        if len(self.series) > 1:
            keys = (
                Text(f"{group_mark(i) if s.marked else '⠤⠤'} {visible(s.name)}", group_colour(i))
                for i, s in enumerate(self.series)
            )
            yield Text("   ").join(keys)
        if crowded:
            yield caption("No room for: " + ", ".join(crowded))

    @cached_property
    def _bounds(self) -> tuple[Point, Point]:
        points = [p for s in self.series for p in s.points] + [each.point for each in self.labels]
        points += self.frame
        xs, ys = [self._x(x) for x, _ in points] or [0], [y for _, y in points] or [0]
        return (min(xs), max(xs)), (min(ys), max(ys))

    def _x(self, x: float) -> float:
        return math.log2(x) if self.log_x else x

    def _place(self, point: Point) -> Point:
        """From 0 to 1 on each axis."""
        (left, right), (bottom, top) = self._bounds
        x = (self._x(point[0]) - left) / (right - left) if right > left else 0.5
        return x, (point[1] - bottom) / (top - bottom) if top > bottom else 0.5


class _Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._cells: dict[tuple[int, int], tuple[str, str]] = {}

    def cell(self, place: Point) -> tuple[int, int]:
        return round((1 - place[1]) * (4 * self.height - 1)) // 4, round(
            place[0] * (2 * self.width - 1)
        ) // 2

    def put(self, row: int, column: int, text: str, colour: str) -> None:
        self._cells |= {(row, column + i): ("", colour) for i in range(cell_len(text))}
        self._cells[row, column] = text, colour

    def path(self, places: list[Point], colour: str) -> None:
        if not places:
            return
        xs, ys = np.array(places).T
        dense = np.linspace(xs[0], xs[-1], 16 * self.width)
        for x, y in zip(dense.tolist(), np.interp(dense, xs, ys).tolist(), strict=True):
            row, dot_row = divmod(round((1 - y) * (4 * self.height - 1)), 4)
            column, dot_column = divmod(round(x * (2 * self.width - 1)), 2)
            dots = (
                ord(self._cells.get((row, column), ("\u2800",))[0]) | _BRAILLE[dot_row][dot_column]
            )
            self._cells[row, column] = chr(dots), colour

    def annotate(self, labels: list[tuple[Point, Label]]) -> list[str]:
        """Put each label at the nearest free place to its point. Returns those that found none."""
        crowded = []
        shifts = sorted(
            product(range(-3, 4), range(-8, 9, 2)), key=lambda s: 9 * s[0] ** 2 + s[1] ** 2
        )
        for place, label in labels:
            text = group_mark(label.group) + in_place(fitted(label.text, widest([label.text], 16)))
            size, (row, column) = cell_len(text), self.cell(place)
            spots = ((row + down, min(column, self.width - size) + over) for down, over in shifts)
            if spot := next((s for s in spots if self._is_free(*s, size)), None):
                self.put(*spot, text, group_colour(label.group))
            else:
                crowded.append(label.text)
        return crowded

    def rows(self) -> list[Text]:
        return [
            line(*(self._cells.get((row, column), " ") for column in range(self.width)))
            for row in range(self.height)
        ]

    def _is_free(self, row: int, column: int, size: int) -> bool:
        inside = 0 <= row < self.height and 0 <= column <= self.width - size
        return inside and not any((row, column + i) in self._cells for i in range(-1, size + 1))


def group_colour(index: int) -> str:
    return SERIES[index % len(SERIES)]


def group_mark(index: int) -> str:
    return _MARKS[index % len(_MARKS)]
