"""Colours. A figure is drawn in the light ones, and a style sheet swaps in the dark ones.

So a program that reads no CSS, as those for slides may not, still gets a whole picture.
"""

from typing import NamedTuple


class Colour(NamedTuple):
    light: str  # no two colours share it: the style sheet finds them by it
    dark: str


PAPER = Colour("#ffffff", "#14161b")
INK = Colour("#111318", "#f4f5f7")
QUIET = Colour("#555b66", "#aab1bd")
RULE = Colour("#d9dce2", "#363b46")
WASH = Colour("#f2f4f7", "#1f232b")
ALERT = Colour("#9a3c00", "#ffb877")
# The ends of a heat map's scale. Ink has a contrast of 4.5 on them, and on every tint of them.
POSITIVE = Colour("#3b82e0", "#2b6ac6")
NEGATIVE = Colour("#e57a1a", "#ab5508")

SERIES = (
    BLUE := Colour("#1f66c7", "#6aa9f5"),
    ORANGE := Colour("#c25700", "#f5a04c"),
    GREEN := Colour("#187a43", "#55c587"),
    PURPLE := Colour("#8345c4", "#bd93f0"),
    Colour("#c92a35", "#f57a80"),
    Colour("#00808c", "#45c8d4"),
    Colour("#c2368f", "#f08cc8"),
    Colour("#7d7600", "#cfc64a"),
    Colour("#7a4a2b", "#c9a184"),
    Colour("#26307a", "#c5ccff"),
    Colour("#5a9400", "#b0ee66"),
    Colour("#5c7488", "#8098ab"),
)
TINTS = (
    Colour("#d5e6fb", "#1f3a5f"),
    Colour("#fde3c2", "#553512"),
    Colour("#d0eed9", "#18462c"),
    Colour("#e9dbf8", "#412a5e"),
    Colour("#fbd9da", "#58262a"),
)
NAMED = {
    "paper": PAPER,
    "ink": INK,
    "quiet": QUIET,
    "rule": RULE,
    "wash": WASH,
    "alert": ALERT,
    "positive": POSITIVE,
    "negative": NEGATIVE,
    **{f"series-{index}": colour for index, colour in enumerate(SERIES)},
    **{f"tint-{index}": colour for index, colour in enumerate(TINTS)},
}

# Outlines about the origin. With the twelve colours, they tell sixty groups apart.
_SHAPES = (
    "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
    "M-4.5-4.5h9v9h-9z",
    "M0-6l6 10.5h-12z",
    "M0-6.5l6 6.5l-6 6.5l-6-6.5z",
    "M0 6l6-10.5h-12z",
)
_CROSS = "M-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z"
DISTINCT_MARKS = len(SERIES) * len(_SHAPES)


class Mark(NamedTuple):
    colour: Colour
    outline: str


DASHES = Mark(QUIET, "M-7-1h5v2h-5zM1-1h5v2h-5z")
WHISKER = Mark(INK, "M-7-4h1.5v3.25h11V-4H7v8H5.5V.75h-11V4H-7z")


def mark(group: int) -> Mark:
    if group >= DISTINCT_MARKS:
        return Mark(QUIET, _CROSS)
    return Mark(SERIES[group % len(SERIES)], _SHAPES[group % len(_SHAPES)])


def dark_rules(svg: str) -> str:
    """CSS for the colours that this drawing uses. It touches nothing else in a notebook."""
    rules = (
        f'.gpt-figure [{paint}="{colour.light}"] {{ {paint}: {colour.dark} }}'
        for colour in NAMED.values()
        for paint in ("fill", "stroke")
        if f'{paint}="{colour.light}"' in svg
    )
    return "@media (prefers-color-scheme: dark) {\n" + "\n".join(rules) + "\n}"
