"""Axes with round ticks, and the legend of a chart's series."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gptcli.views.style import magnitude
from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.lettering import LINE, SMALL, clipped, text_width, wrapped
from gptcli.views.svg.theme import QUIET, Mark


def round_step(span: float, most: float, whole: bool = False) -> float:
    """The least of 1, 2 or 5 times a power of ten that covers `span` in `most` steps."""
    least = max(span / max(most, 1), 1.0 if whole else 1e-12)
    power = 10.0 ** math.floor(math.log10(least))
    return next(n * power for n in (1, 2, 5, 10) if n * power >= least * (1 - 1e-9))


def whole_ticks(first: int, count: int, most: float) -> range:
    """Round numbers among `count` positions that start at `first`."""
    step = int(round_step(count, most, whole=True))
    return range(-(-first // step) * step, first + count, step)


def number(value: float, percent: bool = False) -> str:
    """A tick's label."""
    if percent:
        return number(100 * value) + "%"
    size = abs(value)
    return "−" * (value < 0) + (magnitude(size) if size >= 1e5 else f"{size:,.6g}")


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[float]
    log: bool = False

    def share(self, value: float) -> float:
        """From 0 at the low end to 1 at the high one."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def linear_axis(values: Iterable[float], most: float, *, tight: bool = False) -> Axis:
    """It ends on ticks, unless it is `tight`. Whole numbers get whole ticks."""
    finite = [value for value in values if math.isfinite(value)] or [0]
    low, high = min(finite), max(finite)
    if high - low <= 1e-9 * abs(high):
        high = low + (abs(low) or 1)
    step = round_step(high - low, most, all(isinstance(value, int) for value in finite))
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    ticks = [round(n * step, 12) for n in range(first, last + 1)]
    if tight:
        return Axis(low, high, [x for x in ticks if low - step / 1e3 <= x <= high + step / 1e3])
    return Axis(ticks[0], ticks[-1], ticks)


def log_axis(values: Iterable[float], most: float, base: int) -> Axis:
    powers = [math.log(value, base) for value in values]
    first = math.floor(min(powers) + 1e-9)
    last = max(math.ceil(max(powers) - 1e-9), first + 1)
    step = math.ceil((last - first) / max(most, 1))
    return Axis(base**first, base**last, [base**n for n in range(first, last + 1, step)], log=True)


def axis_name(name: str, middle: float, width: float) -> Canvas:
    """Under an axis: centred on `middle`, as far as the edges let it be."""
    canvas = Canvas()
    for line in wrapped(name, width, SMALL) if name else []:
        half = text_width(line, SMALL) / 2
        x = min(max(middle, half), width - half)
        canvas.text(x, canvas.height + 9, line, QUIET, size=SMALL, anchor="middle")
        canvas.height += 18
    return canvas


def legend(keys: Sequence[tuple[str, Mark]], width: float) -> Canvas:
    canvas, x = Canvas(LINE if keys else 0), 0.0
    for name, mark in keys:
        label = clipped(name, width - 18, SMALL)
        size = 18 + text_width(label, SMALL)
        if x and x + size > width:
            x, canvas.height = 0, canvas.height + LINE
        canvas.mark(x + 7, canvas.height - LINE / 2, mark)
        canvas.text(x + 18, canvas.height - LINE / 2, label, size=SMALL)
        x += size + 16
    return canvas
