"""The drawings of `gpt explore`. A part that can be clicked names the action that it runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from rich.style import Style
from rich.text import Text

from gptcli.arrays import Array, largest
from gptcli.explore.controls import Controls
from gptcli.views.escaping import Token
from gptcli.views.lens import draw_layers
from gptcli.views.prediction import draw_next_tokens
from gptcli.views.style import (
    GREEN,
    GREY,
    RED,
    chips,
    fitted,
    heat_style,
    line,
    numbers,
    percent,
    quoted,
)

if TYPE_CHECKING:
    from gptcli.analysis.lens import Lens
    from gptcli.analysis.prediction import NextTokens
    from gptcli.analysis.session import Snapshot

_CELL, _LABEL = 4, 11
KEYS = (
    ("space", "sample", "sample"),
    ("1-9", "pick", ""),
    ("u", "undo", "undo"),
    ("x", "head off/on", "switch_head"),
    ("e", "edit", "edit"),
    ("←↑↓→", "cell", ""),
    ("q", "quit", "quit"),
)


def clickable(text: Text, action: str) -> Text:
    text.stylize(Style(meta={"@click": f"app.{action}"}))
    return text


def keys() -> list[Text]:
    parts = ((line((key, "bold"), (f" {what}  ", GREY)), action) for key, what, action in KEYS)
    return [line(*(clickable(text, action) if action else text for text, action in parts))]


def dials(controls: Controls) -> list[Text]:
    """The small letter steps down, and the capital steps up."""
    filters = controls.filters
    values = (
        ("l", "layer", "layer", str(controls.layer)),
        ("h", "head", "head", str(controls.head)),
        ("t", "temperature", "temperature", f"{filters['temperature']:g}"),
        ("k", "top_k", "top-k", str(filters["top_k"] or "off")),
        ("p", "top_p", "top-p", "off" if filters["top_p"] == 1 else f"{filters['top_p']:g}"),
    )
    return [
        line(
            *(
                line(
                    (f"{label} ", GREY),
                    clickable(line((key, "reverse")), f"turn('{name}', -1)"),
                    (f" {value} ", "bold"),
                    clickable(line((key.upper(), "reverse")), f"turn('{name}', 1)"),
                    " ",
                )
                for key, name, label, value in values
            )
        )
    ]


def token_strip(snapshot: "Snapshot", width: int) -> list[Text]:
    """As many of the last tokens as fit."""
    count = line((f"{len(snapshot.ids)} tokens ", GREY))
    tails = (chips(snapshot.tokens[-n:]) for n in range(min(len(snapshot.ids), width // 2), 0, -1))
    return [line(count, next((t for t in tails if t.cell_len + count.cell_len <= width), "…"))]


def heat_map(snapshot: "Snapshot", controls: Controls, width: int, height: int) -> list[Text]:
    """The part of one head's matrix that is around the selected cell."""
    count, head = len(snapshot.ids), (controls.layer, controls.head)
    query, key = min(controls.query, count - 1), min(controls.key, count - 1)
    cell = max(min((width - _LABEL) // count, 7), _CELL)
    rows = _window(query, count, height - 3)
    columns = _window(key, count, (width - _LABEL) // cell)
    pattern = snapshot.pattern(*head, rows)
    state = (", switched off", RED) if head in snapshot.off else (", in %", GREY)
    more = f"; {count - len(columns)} more columns" if len(columns) < count else ""
    lines = [
        line((f"Head {head[0]}.{head[1]}", "bold"), state, (more, GREY)),
        line(" " * _LABEL, ("".join(f"{column:>{cell}}" for column in columns), GREY)),
        line(
            " " * _LABEL,
            *(" " + fitted(Token(snapshot.tokens[c]), cell - 1, right=True) for c in columns),
        ),
    ]
    for row, weights in zip(rows, pattern, strict=True):
        text = line(
            (f"{row:>3} ", GREY),
            fitted(Token(snapshot.tokens[row]), _LABEL - 1 - max(len(str(row)), 3)),
        )
        for column in columns:
            masked = snapshot.config.causal and column > row
            weight = 0.0 if masked else float(weights[column])
            number = "" if masked else f"{100 * weight:.0f}"
            selected = (row, column) == (query, key)
            drawn = line(
                (
                    (f"▸{number}" if selected else number).rjust(cell),
                    "bold reverse" if selected else heat_style(weight),
                )
            )
            text.append(clickable(drawn, f"select({row}, {column})"))
        lines.append(text)
    return lines


def arithmetic(snapshot: "Snapshot", controls: Controls, width: int) -> list[Text]:
    last = len(snapshot.ids) - 1
    query, key = min(controls.query, last), min(controls.key, last)
    q, k, _ = snapshot.head(controls.layer, controls.head)
    dot, scale = float(q[query] @ k[key]), snapshot.config.score_scale(controls.layer)
    (row,) = snapshot.pattern(controls.layer, controls.head, range(query, query + 1))
    if snapshot.config.causal and key > query:
        outcome = "masked, because it comes later → 0%"
    else:
        outcome = f"softmax over the row → {percent(row[key])}"
    most = (f"{at} {quoted(snapshot.tokens[at])} {row[at]:.0%}" for at in largest(row, 3))
    return [
        line((f"Row {query} looks most at ", GREY), ",  ".join(most)),
        *(
            line(
                (f"{name} ", "bold"),
                fitted(quoted(snapshot.tokens[at]), 14),
                (numbers(vector[at], width - 16), GREY),
            )
            for name, vector, at in (("q", q, query), ("k", k, key))
        ),
        line(("q·k ", "bold"), f"= {dot:.2f};  × {scale:.3g} = {dot * scale:.2f};  {outcome}"),
    ]


def next_tokens(
    table: "NextTokens", before: Array | None, off: Sequence[tuple[int, int]], width: int
) -> list[Text]:
    """With heads off, each row also shows its change in percentage points."""
    _, *rows = draw_next_tokens([table], width - 2 - (0 if before is None else 7), logits=False)
    names = ", ".join(f"{layer}.{head}" for layer, head in off)
    lines = [line(("Next token", "bold"), (f" with {names} off" if off else "", RED))]
    for number, (row, each) in enumerate(zip(rows, table.candidates, strict=True), 1):
        text = line((f"{number} ", GREY), row)
        if before is not None:
            change = 100 * (each.probability - before[each.id])
            text.append(
                f"{change:+7.1f}", GREY if abs(change) < 0.05 else GREEN if change > 0 else RED
            )
        lines.append(clickable(text, f"pick({number})"))
    return lines


def lens_rows(lens: "Lens", width: int, height: int) -> list[Text]:
    """If not every layer fits, they are taken evenly, and the last is always there."""
    _, *rows = draw_layers(lens, width)
    shown = np.unique(np.linspace(len(rows) - 1, 0, max(height - 1, 1)).round().astype(int))
    return [
        line(("Logit lens", "bold"), (f", and rank of {quoted(lens.target)}", GREY)),
        *(rows[i] for i in shown),
    ]


def _window(selected: int, count: int, room: int) -> range:
    """It moves in jumps, so that a click does not shift the cell from under the pointer."""
    room = max(min(room, count), 1)
    start = max(count - room * ((count - 1 - selected) // room + 1), 0)
    return range(start, start + room)
