"""Position vectors, and how alike they are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from gptcli.analysis.attention import run_starts
from gptcli.analysis.positions import PositionCode
from gptcli.arrays import Array, largest
from gptcli.views.chart import Chart, Series
from gptcli.views.style import GREY, caption, line, shades, table, title
from gptcli.views.view import Cells, Drawing, Row, View

_ROWS, _WAVE_POSITIONS = 16, 64
SHIFTS_NOTE = "Moving both turns both by the same angle, which leaves q·k as it was."
STORIES = {
    "learned": (
        "Training set these numbers. Near positions play similar parts in "
        "a text, so they tend "
        "to end up with similar vectors."
    ),
    "sinusoidal": (
        "Each pair of dimensions is a sine and a cosine, fast on the "
        "left and slow on the "
        "right. One step moves only the fast ones, so near positions are alike."
    ),
    "rope": (
        "Each pair of a head's dimensions turns like a clock hand, fast on "
        "the left and slow on "
        "the right; shown are each angle's cosine and sine. Nothing is added to the "
        "token: q and k are turned."
    ),
}


@dataclass
class PositionsView(View):
    result: PositionCode

    def data(self) -> Mapping[str, Any]:
        code = self.result
        return {"kind": code.kind, "encoding": code.encoding, "shifts": code.shifts}

    def array(self) -> Array:
        return self.result.encoding

    def header(self) -> Sequence[str]:
        return ["position", *map(str, range(self.result.encoding.shape[1]))]

    def rows(self) -> Iterable[Row]:
        return ([position, *row.tolist()] for position, row in enumerate(self.result.encoding))

    def draw(self, width: int) -> Drawing:
        code = self.result
        count, dimensions = code.encoding.shape
        # Waves are shown a step at a time; learned vectors change slowly, so over the whole range.
        spread = run_starts(count, min(count, _ROWS))
        rows = spread if code.kind == "learned" else np.arange(len(spread))
        columns = min(dimensions, max(width - 6, 2))
        pairs = 2 * run_starts(dimensions // 2, columns // 2)
        picked = (
            np.stack([pairs, pairs + 1], axis=1).ravel()
            if columns < dimensions
            else np.arange(columns)
        )
        values = code.encoding[rows][:, picked]
        scale = max(float(np.quantile(np.abs(values), 0.95)), 1e-9)

        yield title(self.heading())
        yield from (caption(STORIES[code.kind]), "")
        for position, row in zip(rows, (values / scale).tolist(), strict=True):
            yield line(
                (f"{position:>5} ", GREY), shades(row, max(min((width - 6) // columns, 3), 1))
            )
        yield caption(
            f"Positions down, {len(picked)} dimensions across. ░▒▓█ positive, ╌─━ negative."
        )

        if code.kind != "learned" and count > 1:
            waves = self.waves()
            yield from ("", title(waves.title), *waves.draw(width, 9))

        yield from ("", title("Cosine between each two positions"))
        cell = max(min((width - 6) // len(rows), 4), 1)
        step = 2 if cell > 2 else 4
        yield line((" " * 6 + "".join(f"{p:<{step * cell}}" for p in rows[::step]), GREY))
        for position, row in zip(rows, code.similarity(rows).tolist(), strict=True):
            yield line((f"{position:>5} ", GREY), shades(row, cell))
        gaps = [gap for gap in (1, 2, 5, 10, 50, 200) if count // 2 + gap < count]
        near = code.similarity(count // 2 + np.array([0, *gaps]))[0, 1:]
        if gaps:
            yield caption(
                f"From position {count // 2}: "
                + ", ".join(f"+{g}\xa0{x:.2f}" for g, x in zip(gaps, near, strict=True))
            )

        if code.shifts:
            yield from ("", title("RoPE sees only distance: one q and one k, moved along together"))
            yield from (table(*self.shifts()), caption(SHIFTS_NOTE))

    def heading(self) -> str:
        kind, (count, width) = (
            self.result.kind.replace("rope", "rotary"),
            self.result.encoding.shape,
        )
        return f"{kind.capitalize()} positions: {count:,} vectors of {width} numbers"

    def waves(self) -> Chart:
        """A few dimensions, along the positions."""
        code = self.result
        if code.kind == "learned":
            values, heading = code.encoding, "The dimensions that vary most"
            # The first position's vector is often an outlier, and would choose for the others.
            spread = values[1:].std(axis=0) if len(values) > 1 else np.abs(values[0])
            chosen = sorted(largest(spread, 3).tolist())
        else:
            values = code.encoding[:_WAVE_POSITIONS]
            heading = "Each pair of dimensions is a wave, slower than the pair before"
            pairs, sine = values.shape[1] // 2, int(code.kind == "rope")
            chosen = sorted({2 * (pairs * eighths // 8) + sine for eighths in (1, 2, 3)})
        series = [Series(f"dimension {d}", list(enumerate(values[:, d].tolist()))) for d in chosen]
        return Chart(heading, "position", "value", series)

    def shifts(self) -> Cells:
        by_gap = groupby(self.result.shifts, lambda s: s.query_position - s.key_position)
        groups = [(gap, list(shifts)) for gap, shifts in by_gap]
        header = (">distance", *(f">k at {shift.key_position}" for shift in groups[0][1]))
        return header, [[str(gap), *(f"{s.score:.3f}" for s in shifts)] for gap, shifts in groups]
