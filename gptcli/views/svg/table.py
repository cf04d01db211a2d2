"""Tables, and running text."""

from collections.abc import Sequence
from dataclasses import dataclass

from gptcli.views.svg.canvas import Anchor, Canvas, paragraph
from gptcli.views.svg.chips import Chips
from gptcli.views.svg.lettering import LINE, SIZE, SMALL, text_width, wrapped
from gptcli.views.svg.theme import INK, QUIET, Colour

Cell = str | Chips
_GAP, _NARROWEST = 14, 64


@dataclass(frozen=True)
class Prose:
    text: str
    size: float = SIZE

    def draw(self, width: float) -> Canvas:
        return paragraph(self.text, width, size=self.size)


@dataclass(frozen=True)
class Table:
    """Columns whose name starts with > are aligned to the right, as in the terminal's tables."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def draw(self, width: float) -> Canvas:
        names = [name.removeprefix(">") for name in self.header]
        wanted = [max(map(_natural_width, cells)) for cells in zip(names, *self.rows, strict=True)]
        widths = _shared(wanted, width - _GAP * (len(wanted) - 1))
        if any(got < min(want, _NARROWEST) for got, want in zip(widths, wanted, strict=True)):
            return self._as_records(names, width)
        canvas, end = Canvas(), sum(widths) + _GAP * (len(widths) - 1)
        if any(names):
            canvas.append(self._row(names, widths, QUIET))
        for row in self.rows:
            if canvas.height:
                canvas.line((0, canvas.height + 2), (end, canvas.height + 2))
            canvas.append(self._row(row, widths, INK), 4)
        return canvas

    def _row(self, cells: Sequence[Cell], widths: Sequence[float], ink: Colour) -> Canvas:
        canvas, x = Canvas(LINE), 0.0
        for name, cell, width in zip(self.header, cells, widths, strict=True):
            if isinstance(cell, Chips):
                canvas.place(cell.draw(width), x, 0)
            else:
                anchor: Anchor = "end" if name.startswith(">") else "start"
                for count, line in enumerate(wrapped(cell, width), 1):
                    edge = x + width if anchor == "end" else x
                    canvas.text(edge, (count - 0.5) * LINE, line, ink, anchor=anchor)
                    canvas.height = max(canvas.height, count * LINE)
            x += width + _GAP
        return canvas

    def _as_records(self, names: Sequence[str], width: float) -> Canvas:
        """With too little room for the columns, each row becomes a list of its own."""
        canvas, left = Canvas(), width * 0.35
        for row in self.rows:
            canvas.line((0, canvas.height + 4), (width, canvas.height + 4))
            canvas.height += 8
            for name, cell in zip(names, row, strict=True):
                top, panel = canvas.height, cell if isinstance(cell, Chips) else Prose(cell)
                canvas.place(paragraph(name, left - 8, QUIET, size=SMALL), 0, top)
                canvas.place(panel.draw(width - left), left, top + 1)
        return canvas


def _natural_width(cell: Cell) -> float:
    return cell.natural_width() if isinstance(cell, Chips) else text_width(cell)


def _shared(wanted: Sequence[float], room: float) -> list[float]:
    """The narrow columns get what they want, and the wide ones share what is left."""
    widths = list(wanted)
    for done, column in enumerate(sorted(range(len(widths)), key=widths.__getitem__)):
        widths[column] = min(widths[column], room / (len(widths) - done))
        room -= widths[column]
    return widths
