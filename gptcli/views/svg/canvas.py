"""SVG elements. All text goes through `element` and `Canvas.text`, which keep it text."""

from html import escape
from typing import Literal, Protocol

from gptcli.views.escaping import visible
from gptcli.views.svg.lettering import LINE, SIZE, wrapped
from gptcli.views.svg.theme import INK, RULE, Colour, Mark

Anchor = Literal["start", "middle", "end"]


def element(tag: str, inside: str = "", **attributes: object) -> str:
    """`inside` is markup. Write `stroke_width` for stroke-width, and `class_` for class."""
    spelled = "".join(
        f' {name.strip("_").replace("_", "-")}="{_spelled(value)}"'
        for name, value in attributes.items()
        if value is not None
    )
    return f"<{tag}{spelled}>{inside}</{tag}>" if inside else f"<{tag}{spelled}/>"


def as_text(text: str) -> str:
    return escape(visible(text), quote=False)


def _spelled(value: object) -> str:
    if isinstance(value, Colour):
        return value.light
    return f"{round(value, 2):g}" if isinstance(value, float) else escape(visible(str(value)))


class Canvas:
    """A drawing whose origin is its top left corner. `height` is how far down it has got."""

    def __init__(self, height: float = 0) -> None:
        self.height = height
        self._elements: list[str] = []

    def markup(self) -> str:
        return "\n".join(self._elements)

    def add(self, tag: str, inside: str = "", **attributes: object) -> None:
        self._elements.append(element(tag, inside, **attributes))

    def place(self, other: Canvas, x: float, y: float, **attributes: object) -> None:
        self.add("g", other.markup(), transform=f"translate({x:.1f} {y:.1f})", **attributes)
        self.height = max(self.height, y + other.height)

    def append(self, other: Canvas, gap: float = 0) -> None:
        """Below everything so far."""
        if other.height:
            self.place(other, 0, self.height + gap * bool(self.height))

    def text(
        self,
        x: float,
        y: float,
        text: str,
        fill: Colour = INK,
        *,
        size: float = SIZE,
        anchor: Anchor = "start",
        bold: bool = False,
        turn: int = 0,
        **attributes: object,
    ) -> None:
        """`y` is the middle of the line. `turn` is in degrees, about that point."""
        if text:
            self.add(
                "text",
                as_text(text),
                x=x,
                y=y + 0.35 * size,
                fill=fill,
                font_size=None if size == SIZE else size,
                font_weight="bold" if bold else None,
                text_anchor=None if anchor == "start" else anchor,
                transform=f"rotate({turn} {x:.1f} {y:.1f})" if turn else None,
                **attributes,
            )

    def rect(
        self, x: float, y: float, width: float, height: float, fill: Colour | str, **more: object
    ) -> None:
        self.add("rect", "", x=x, y=y, width=width, height=height, fill=fill, **more)

    def line(self, *points: tuple[float, float], stroke: Colour = RULE, **more: object) -> None:
        path = "M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in points)
        self.add("path", "", d=path, fill="none", stroke=stroke, **more)

    def mark(self, x: float, y: float, mark: Mark, scale: float = 1) -> None:
        where = f"translate({x:.1f} {y:.1f}) scale({scale:g})"
        self.add("path", d=mark.outline, fill=mark.colour, transform=where)


class Panel(Protocol):
    def draw(self, width: float) -> Canvas: ...


def paragraph(
    text: str, width: float, fill: Colour = INK, *, size: float = SIZE, bold: bool = False
) -> Canvas:
    canvas, step = Canvas(), size * LINE / SIZE
    for line in wrapped(text, width, size, bold) if text else []:
        canvas.text(0, canvas.height + step / 2, line, fill, size=size, bold=bold)
        canvas.height += step
    return canvas
