"""A figure: a title, a caption that says where the numbers came from, and panels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gptcli.result import Origin, shortened
from gptcli.views.changes import changes_in
from gptcli.views.escaping import visible
from gptcli.views.svg.canvas import Canvas, Panel, as_text, element, paragraph
from gptcli.views.svg.lettering import FONT, SIZE, SMALL, text_width
from gptcli.views.svg.theme import ALERT, INK, PAPER, QUIET, dark_rules

_MARGIN, _GAP, _TWO_COLUMNS = 24, 36, 820


@dataclass(frozen=True)
class Section:
    panel: Panel
    heading: str = ""
    note: str = ""
    half: bool = False  # it may stand beside the next, if that one may too

    def draw(self, width: float) -> Canvas:
        canvas = paragraph(self.heading, width, size=15, bold=True)
        canvas.append(self.panel.draw(width), 6)
        canvas.append(paragraph(self.note, width, QUIET, size=SMALL), 6)
        return canvas


class Interactive(NamedTuple):
    """A page of the figure's own, in place of its sections."""

    name: str  # of its .html and .js among the templates
    values: Callable[[], Mapping[str, object]]  # for the template; they may be costly


class Fact(NamedTuple):
    name: str
    text: str
    is_change: bool = False  # the numbers are not those of the plain model on the plain text


@dataclass(frozen=True)
class Figure:
    title: str
    origin: Origin
    sections: Sequence[Section]
    note: str = ""  # how to read it
    inputs: Mapping[str, str] = field(default_factory=dict)  # in place of the origin's
    changes: Sequence[str] = ()  # beyond those that the origin knows
    interactive: Interactive | None = None
    width: int = 960  # of the SVG file

    def facts(self) -> list[Fact]:
        origin = self.origin
        changes = "; ".join([*changes_in(origin.options), *self.changes])
        facts = [
            Fact("Model", origin.model),
            *(Fact(name, shortened(text)) for name, text in (self.inputs or origin.inputs).items()),
            Fact("With", changes, is_change=True),
            Fact("Note", " ".join(origin.notes), is_change=True),
        ]
        return [x._replace(text=visible(x.text.replace("\n", "↵"))) for x in facts if x.text]

    def body(self, width: float) -> Canvas:
        canvas, rest = Canvas(), list(self.sections)
        while rest:
            is_pair = width >= _TWO_COLUMNS and len(rest) > 1 and rest[0].half and rest[1].half
            row, each = Canvas(), (width - _GAP) / 2 if is_pair else width
            for column in range(1 + is_pair):
                row.place(rest.pop(0).draw(each), column * (each + _GAP), 0)
            canvas.append(row, 22)
        return canvas

    def svg(self, width: int | None = None) -> str:
        """The whole figure, to stand alone."""
        inner = (width := width or self.width) - 2 * _MARGIN
        content = paragraph(self.title, inner, size=21, bold=True)
        content.append(self._caption(inner), 4)
        content.append(self.body(inner), 18)
        content.append(paragraph(self.note, inner, QUIET, size=SMALL), 14)

        canvas = Canvas(content.height + 2 * _MARGIN - 4)
        canvas.add("title", as_text(self.title))
        canvas.rect(0, 0, width, canvas.height, PAPER, rx=8)
        canvas.place(content, _MARGIN, _MARGIN - 4)
        canvas.add("style", dark_rules(canvas.markup()))
        return svg_element(canvas, width, style="max-width: 100%; height: auto") + "\n"

    def _caption(self, width: float) -> Canvas:
        canvas, facts = Canvas(), self.facts()
        left = max((text_width(fact.name) for fact in facts), default=0) + 12
        for fact in facts:
            top, ink = canvas.height, ALERT if fact.is_change else INK
            canvas.place(paragraph(fact.name, left, QUIET), 0, top)
            canvas.place(paragraph(fact.text, width - left, ink), left, top)
        return canvas


def svg_element(canvas: Canvas, width: float, **attributes: object) -> str:
    height = round(canvas.height + 1)
    return element(
        "svg",
        f"\n{canvas.markup()}\n",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        font_family=FONT,
        font_size=SIZE,
        class_="gpt-figure",
        **attributes,
    )
