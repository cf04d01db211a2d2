"""The parts that terminal views are made of.

Colours are mid-tones, or set both text and background, so that they read on dark and on light.
None carries anything that is not also a number or a shape.
"""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.table import Table
from rich.text import Text

from gptcli.views.escaping import Token, in_place, token_text, visible

BLUE, ORANGE, GREEN, PURPLE, RED, TEAL = (
    "#3d8bd9",
    "#d9770b",
    "#2e9e5b",
    "#a868d8",
    "#e0504f",
    "#159c9c",
)
GREY = "#85858f"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, RED, TEAL, "#d55fa5", "#9a8f1f")
RAMP = ((78, 104, 156), (132, 84, 184), (208, 66, 124), (240, 122, 50), (250, 186, 44))
_SHADES, _NEGATIVE = " ·░▒▓█", " ·╌─━━"
_CHIPS = ("#bcd9f7", "#fcd9a8", "#bfe8c8", "#e2cdf6", "#f9c6c5")
_EIGHTHS = " ▏▎▍▌▋▊▉"


def title(text: str) -> Text:
    return Text(visible(text), style="bold")


def caption(text: str) -> Text:
    return Text(visible(text), style=GREY)


def quoted(label: str) -> str:
    """A token inside a sentence."""
    return f"“{in_place(token_text(label))}”"


def shown(text: str) -> str:
    return token_text(text) if isinstance(text, Token) else visible(text)


def fitted(text: str, width: int, *, right: bool = False) -> str:
    """Exactly `width` terminal cells, however wide the characters are."""
    text = shown(text)
    if cell_len(text) > width:
        text = set_cell_size(text, max(width - 1, 0)) + "…"[:width]
    gap = " " * (width - cell_len(text))
    return gap + in_place(text) if right else in_place(text) + gap


def widest(texts: Iterable[str], at_most: int) -> int:
    return min(max((cell_len(shown(text)) for text in texts), default=1), at_most)


def line(*parts: str | Text | tuple[str, str]) -> Text:
    """One row of a grid. It is cropped, never wrapped."""
    return Text.assemble(*parts, no_wrap=True, overflow="crop")


def table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """Columns whose name starts with > are aligned to the right."""
    grid = Table(
        box=None, pad_edge=False, header_style=GREY, show_header=any(n.strip(">") for n in header)
    )
    for name in header:
        label = Text(visible(name.removeprefix(">")))
        grid.add_column(label, justify="right" if name.startswith(">") else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(c if isinstance(c, Text) else Text(in_place(shown(c))) for c in row))
    return grid


def short(label: str, at_most: int = 20) -> Text:
    """A token for a table cell."""
    return Text(fitted(Token(label), widest([Token(label)], at_most)))


def chips(labels: Iterable[str]) -> Text:
    """Tokens in a row, each on its own colour."""
    pieces = (Text(in_place(token_text(label)), chip_style(i)) for i, label in enumerate(labels))
    return Text("│", style=GREY).join(pieces)


def chip_style(index: int) -> str:
    return f"#16161d on {_CHIPS[index % len(_CHIPS)]}"


def bar(share: float, width: int, colour: str = BLUE) -> Text:
    whole, part = divmod(round(_clamped(share) * max(width, 1) * 8), 8)
    return line(("█" * whole + _EIGHTHS[part].strip(), colour))


def signed_bar(share: float, width: int) -> Text:
    """From a centre line: to the right for a positive share, to the left for a negative one."""
    half = max(width // 2, 1)
    if share >= 0:
        return line(" " * half, ("│", GREY), bar(share, half))
    return line((("█" * round(_clamped(-share) * half)).rjust(half), ORANGE), ("│", GREY))


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 or share == 0 else "<0.1%"


def magnitude(number: float) -> str:
    """1,234,567 → 1.23M."""
    for suffix, factor in (
        ("E", 1e18),
        ("P", 1e15),
        ("T", 1e12),
        ("G", 1e9),
        ("M", 1e6),
        ("k", 1e3),
    ):
        if number >= factor * 0.9995:
            return f"{number / factor:.3g}{suffix}"
    return f"{number:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def numbers(values: Iterable[float], width: int) -> str:
    """As many of a vector's first numbers as fit."""
    first = [f"{value:6.2f}" if abs(value) < 100 else f"{value:6.0f}" for value in values]
    fit = max((width - 2) // 7, 1)
    return " ".join(first[:fit]) + (" …" if len(first) > fit else "")


def heat_colour(level: float) -> str:
    place = _clamped(level) * (len(RAMP) - 1)
    low = min(int(place), len(RAMP) - 2)
    mixed = (
        round(a + (b - a) * (place - low)) for a, b in zip(RAMP[low], RAMP[low + 1], strict=True)
    )
    return "#" + "".join(f"{channel:02x}" for channel in mixed)


def heat_style(level: float) -> str:
    """For a cell that holds a number. Near zero it has no background at all."""
    if not level >= 0.045:
        return GREY
    return f"{'#16161d' if level > 0.6 else '#ffffff'} on {heat_colour(level)}"


def shades(levels: Iterable[float], cell: int = 1) -> Text:
    """A strip of a heat map, from -1 to 1. The glyphs get denser, so it reads without colour."""
    strip = line()
    for level in levels:
        step = int(_clamped(abs(level)) * 5 + 0.5)
        glyphs, colour = (_NEGATIVE, TEAL) if level < 0 else (_SHADES, heat_colour(step / 5))
        strip.append(glyphs[step] * cell, colour)
    return strip


def _clamped(share: float) -> float:
    return min(share, 1.0) if share > 0 else 0.0
