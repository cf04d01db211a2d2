"""How the screen is shared out. The heat map comes first, and the lists take what it leaves."""

from dataclasses import dataclass

_FIXED_ROWS = 8  # the prompt and its tokens above; the sums, the dials and the keys below
_SIDE, _ROOMY_SIDE = 29, 35
_LABEL, _TIGHT_LABEL = 12, 8
_CELL, _WIDEST_CELL = 3, 12
_MAP_HEADER = 3  # rows


@dataclass(frozen=True)
class Grid:
    """The heat map's measures, in terminal cells."""

    label: int
    cell_width: int
    cell_height: int
    rows: int  # how many of the matrix's are in view
    columns: int


@dataclass(frozen=True)
class Layout:
    grid: Grid
    sizes: dict[str, tuple[int, int]]  # each panel's width and height


def arrange(width: int, height: int, tokens: int, layers: int) -> Layout:
    """`layers` is the number of rows that the logit lens would like."""
    board, tokens = max(height - _FIXED_ROWS, 2), max(tokens, 1)
    side = min(max(2 * width // 5, _ROOMY_SIDE), 64)
    needed = _LABEL + (_CELL + 1) * tokens + 1
    side = min(max(min(side, width - needed), _SIDE), width // 2)
    left = width - side - 1

    label = min(max(left - (_CELL + 1) * tokens, _TIGHT_LABEL), _LABEL)
    if label + _CELL * tokens > left:  # it scrolls anyway, so the labels may as well be readable
        label, cell = min(_LABEL, left // 3), _CELL + 1
    else:
        cell = min((left - label) // tokens, _WIDEST_CELL)
    # A character is about twice as tall as it is wide. Some rows are kept for the list of heads.
    tall = max(min(cell // 3, (2 * board // 3 - _MAP_HEADER) // tokens), 1)
    rows = min(tokens, max(board - _MAP_HEADER, 1))
    grid = Grid(label, cell, tall, rows, min(tokens, max((left - label) // cell, 1)))

    heat_map = min(_MAP_HEADER + rows * tall, board)
    lens = min(layers + 1, max(board // 2, board - 10)) if layers else 0
    sizes = {
        "map": (left, heat_map),
        "heads": (left, board - heat_map),
        "next": (side, board - lens),
        "lens": (side, lens),
        "sums": (width, 4),
    }
    return Layout(grid, sizes | dict.fromkeys(("tokens", "dials", "keys"), (width, 1)))
