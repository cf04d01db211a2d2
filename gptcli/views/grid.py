"""A labelled matrix of numbers on heat colours."""

from collections.abc import Callable, Sequence

from gptcli.views.style import GREY, fitted, heat_style, line, widest
from gptcli.views.view import Drawing

Cell = Callable[[int, int], tuple[str, float] | None]  # (row, column) → its text and heat, or blank
_LABEL = 14


def grid_fits(rows: Sequence[str], columns: int, width: int, cell: int) -> bool:
    return widest(rows, 8) + len(str(len(rows))) + 2 + columns * cell <= width


def grid(
    rows: Sequence[str],
    columns: Sequence[str],
    cell_of: Cell,
    width: int,
    cell: int,
    *,
    numbered: int | None = None,
) -> Drawing:
    """Cells are at least `cell` wide. `numbered` is the number of the first row and column."""
    digits = 0 if numbered is None else len(str(len(rows) + numbered - 1)) + 1
    label = widest(
        rows, max(min(max(_LABEL, width // 3), width - digits - 1 - cell * len(columns)), 1)
    )
    margin = digits + label + 1
    cell = max(cell, min(widest(columns, 11) + 1, (width - margin) // len(columns)))
    if numbered is not None:
        yield line(
            " " * margin, ("".join(f"{i + numbered:>{cell}}" for i in range(len(columns))), GREY)
        )
    yield line(" " * margin, *(" " + fitted(name, cell - 1, right=True) for name in columns))
    for row, name in enumerate(rows):
        number = "" if numbered is None else f"{row + numbered:>{digits - 1}} "
        cells = (cell_of(row, column) or ("", 0.0) for column in range(len(columns)))
        yield line(
            (number, GREY),
            fitted(name, label),
            " ",
            *((text.rjust(cell), heat_style(heat)) for text, heat in cells),
        )
