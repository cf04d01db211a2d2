"""A matrix as shaded cells, and many small ones side by side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gptcli.arrays import Array
from gptcli.views.svg.axes import axis_name, whole_ticks
from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.lettering import SMALL, clipped, text_width
from gptcli.views.svg.shading import MOST_SHAPES, Scale, shaded
from gptcli.views.svg.theme import QUIET, RULE, WASH

_LEAST_LABELLED, _MOST_LABELS = 16, 64
_LEAST_WORDED = 120  # the width of a cell with a word; the last columns give way to keep it
_SLANT = math.sqrt(0.5)  # of a label that is turned by 45°


@dataclass(frozen=True)
class Side:
    """The rows or the columns. Where their labels do not fit, round numbers stand in."""

    name: str
    labels: Sequence[str] = ()
    first: int = 0  # the number of the first

    def ticks(self, count: int, length: float, labelled: bool) -> list[tuple[float, str]]:
        """Each with its distance along the side."""
        if labelled:
            return [((i + 0.5) * length / count, text) for i, text in enumerate(self.labels)]
        numbers = whole_ticks(self.first, count, length / (24 if count <= 32 else 48))
        return [((n - self.first + 0.5) * length / count, f"{n:,}") for n in numbers]


@dataclass(frozen=True)
class HeatMap:
    values: Array  # [row, column]
    rows: Side
    columns: Side
    scale: Scale
    spell: Callable[[float], str] | None = None  # a cell's number, shown if there is room
    words: Sequence[Sequence[str]] = ()  # for each cell, before its number
    square: bool = False
    causal: bool = False  # the cells above the diagonal are masked
    first_columns: Sequence[int] = ()  # for each row: the cells before this one are masked too
    tallest: float = 400  # unless the labels of the rows need more

    def draw(self, width: float) -> Canvas:
        count, across = self.values.shape
        if self.words and across > (most := max(int((width - 60) // _LEAST_WORDED), 1)):
            columns = replace(self.columns, labels=self.columns.labels[:most])
            return replace(self, values=self.values[:, :most], columns=columns).draw(width)
        has_labels = 0 < len(self.rows.labels) <= _MOST_LABELS
        widest = max(text_width(label, SMALL) for label in ["0,000", *self.rows.labels[:99]])
        left = 26 + (min(widest, width * 0.27) if has_labels else text_width(f"{count:,}0"))
        cell = min((width - left - 10) / across, 200 if self.words else 84)
        tall = min(self.tallest / count, 64 if self.square else 36)
        tall = max(tall, _LEAST_LABELLED) if has_labels else tall
        if self.square and not has_labels:
            cell = tall = min(cell, tall)
        elif self.square:
            cell, tall = min(cell, max(tall, 40)), max(min(cell, tall), _LEAST_LABELLED)
        wide, high = cell * across, tall * count

        canvas, as_pixels = Canvas(), self.values.size > MOST_SHAPES
        if self.causal:
            self._mask(canvas, left, cell, tall)
        canvas.place(
            shaded(self.scale.levels(self.values), wide, high, as_pixels=as_pixels), left, 0
        )
        canvas.rect(left, 0, wide, high, "none", stroke=RULE)
        if tall >= _LEAST_LABELLED and not as_pixels:
            self._write_cells(canvas, left, cell, tall)
        for y, label in self.rows.ticks(count, high, has_labels):
            canvas.text(left - 6, y, clipped(label, left - 26, SMALL), size=SMALL, anchor="end")
        middle = max(high, text_width(self.rows.name, SMALL)) / 2
        canvas.text(8, middle, self.rows.name, QUIET, size=SMALL, anchor="middle", turn=-90)
        canvas.append(self._column_labels(left, cell))
        canvas.append(axis_name(self.columns.name, left + wide / 2, width))
        canvas.height = max(canvas.height, 2 * middle)
        canvas.append(self.scale.draw(width, as_pixels), 8)
        return canvas

    def _mask(self, canvas: Canvas, left: float, cell: float, tall: float) -> None:
        count = len(self.values)
        stairs = f"v{tall:.3f}h{cell:.3f}" * (count - 1)
        canvas.add("path", d=f"M{left + cell:.1f} 0{stairs}V0z", fill=WASH)
        if any(self.first_columns):
            edge = "".join(f"H{left + first * cell:.1f}v{tall:.3f}" for first in self.first_columns)
            canvas.add("path", d=f"M{left:.1f} 0{edge}H{left:.1f}z", fill=WASH)
        if cell * count > 170 and count > 3:
            x, y = left + cell * count - 8, min(tall, 28) / 2 if tall > 20 else 14
            canvas.text(x, y, "masked", QUIET, size=SMALL, anchor="end")

    def _write_cells(self, canvas: Canvas, left: float, cell: float, tall: float) -> None:
        if not self.spell:
            return
        places = [(r, c) for r, c in np.ndindex(self.values.shape) if not (self.causal and c > r)]
        places = [(r, c) for r, c in places if not self.first_columns or c >= self.first_columns[r]]
        numbers = [self.spell(float(self.values[place])) for place in places]
        room = cell - max(text_width(text, 12) for text in numbers)
        for (row, column), text in zip(places, numbers, strict=True) if room >= 2 else ():
            x, y = left + column * cell, (row + 0.5) * tall
            if self.words:
                word = clipped(self.words[row][column], room - 12, SMALL)
                canvas.line((x, y - tall / 2), (x, y + tall / 2))
                canvas.text(x + 5, y, word, size=SMALL)
                canvas.text(x + cell - 5, y, text, size=12, anchor="end")
            else:
                canvas.text(x + cell / 2, y, text, size=12, anchor="middle")

    def _column_labels(self, left: float, cell: float) -> Canvas:
        across, has_labels = self.values.shape[1], bool(self.columns.labels) and cell >= 14
        ticks = self.columns.ticks(across, cell * across, has_labels)
        widest = max((text_width(label, SMALL) for _, label in ticks), default=0)
        if not has_labels or widest <= cell - 3:
            canvas = Canvas(22)
            for x, label in ticks:
                canvas.text(left + x, 12, label, size=SMALL, anchor="middle")
            return canvas
        turn, slant = (-45, _SLANT) if cell >= 20 else (-90, 1)
        longest = min(widest, 110)
        canvas = Canvas(longest * slant + 14)
        for x, label in ticks:
            shown = clipped(label, min(longest, (left + x - 6) / _SLANT), SMALL)
            canvas.text(left + x, 7, shown, size=SMALL, anchor="end", turn=turn)
        return canvas


@dataclass(frozen=True)
class Thumbnails:
    matrices: Sequence[tuple[str, Array]]  # each with its name
    scale: Scale
    group: int  # a row ends where a group of this many does, if it can

    def draw(self, width: float) -> Canvas:
        most = max(int(width // 52), 1)
        fitting = [n for n in range(1, most + 1) if self.group % n == 0 or n % self.group == 0]
        across = min(fitting[-1] if 2 * fitting[-1] > most else most, len(self.matrices))
        if len(self.matrices) <= 32 and 3 <= self.group <= most:
            across = self.group
        step = min(width / across, 170)
        side, canvas = step - 8, Canvas()
        as_pixels = sum(matrix.size for _, matrix in self.matrices) > MOST_SHAPES
        for index, (name, matrix) in enumerate(self.matrices):
            x, y = index % across * step, index // across * (side + 24)
            canvas.text(x, y + 9, name, size=SMALL)
            picture = shaded(self.scale.levels(matrix), side, side, as_pixels=as_pixels)
            picture.rect(0, 0, side, side, "none", stroke=RULE)
            canvas.place(picture, x, y + 18)
        canvas.append(self.scale.draw(width, as_pixels), 12)
        return canvas
