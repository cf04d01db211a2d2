"""The drawings of `gpt explore`. A part that can be clicked names the action that it runs."""

from collections.abc import Sequence

import numpy as np
from rich.style import Style
from rich.text import Text

from gptcli.arrays import Array, largest
from gptcli.explore.controls import Controls
from gptcli.explore.layout import Grid
from gptcli.views.escaping import Token
from gptcli.views.lens import draw_layers
from gptcli.views.prediction import draw_next_tokens
from gptcli.views.style import (
    GREEN,
    GREY,
    RED,
    bar,
    chips,
    fitted,
    heat_style,
    line,
    numbers,
    percent,
    quoted,
)
lazy from gptcli.analysis.lens import Lens
lazy from gptcli.analysis.prediction import NextTokens
lazy from gptcli.analysis.session import Snapshot

_HEAD_ENTRY = 22  # the least width of one head in the list of the strongest
_LENS_RANK, _LENS_ROW = 27, 35  # where a row of the lens can be cut without splitting a number
KEYS = (
    ("?", "help", "help"),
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


def token_strip(snapshot: Snapshot, width: int) -> list[Text]:
    """As many of the last tokens as fit."""
    count = line((f"{len(snapshot.ids)} tokens ", GREY))
    tails = (chips(snapshot.tokens[-n:]) for n in range(min(len(snapshot.ids), width // 2), 0, -1))
    return [line(count, next((t for t in tails if t.cell_len + count.cell_len <= width), "…"))]


def heat_map(snapshot: Snapshot, controls: Controls, grid: Grid) -> list[Text]:
    """One head's matrix or, if that does not fit, the part around the selected cell."""
    count, head, cell = len(snapshot.ids), (controls.layer, controls.head), grid.cell_width
    query, key = _selected(snapshot, controls)
    rows, columns = _window(query, count, grid.rows), _window(key, count, grid.columns)
    state = (", switched off", RED) if head in snapshot.off else (", in %", GREY)
    more = "; arrows show more" * (min(len(rows), len(columns)) < count)
    lines = [
        line((f"Head {head[0]}.{head[1]}", "bold"), state, (more, GREY)),
        line(" " * grid.label, ("".join(f"{column:>{cell}}" for column in columns), GREY)),
        line(" " * grid.label, *(_column_name(snapshot.tokens[c], cell) for c in columns)),
    ]

    def drawn(row: int, column: int, weights: Array, has_number: bool) -> Text:
        masked = not snapshot.sees(head[0], row, column)
        weight = 0.0 if masked else float(weights[column])
        selected = (row, column) == (query, key)
        number = ("▸" * selected + ("" if masked else f"{100 * weight:.0f}")) * has_number
        style = "bold reverse" if selected else heat_style(weight)
        return clickable(line((number[-cell:].rjust(cell), style)), f"select({row}, {column})")

    digits = len(str(count - 1))
    for row, weights in zip(rows, snapshot.pattern(*head, rows), strict=True):
        name = fitted(Token(snapshot.tokens[row]), max(grid.label - digits - 1, 0))
        for part in range(grid.cell_height):
            middle = part == (grid.cell_height - 1) // 2
            label = line((f"{row:>{digits}} ", GREY), name) if middle else " " * grid.label
            lines.append(line(label, *(drawn(row, c, weights, middle) for c in columns)))
    return lines


def strongest_heads(snapshot: Snapshot, controls: Controls, width: int, height: int) -> list[Text]:
    """All heads, ranked by the weight that they give the selected cell. As many as fit."""
    config, (query, key) = snapshot.config, _selected(snapshot, controls)
    if height < 2:
        return []
    names = [quoted(snapshot.tokens[at]) for at in (query, key)]
    lines = [line()] * (height > 3) + [
        line(("Heads", "bold"), (" from {} to {}".format(*names), GREY))
    ]
    if config.causal and key > query:
        return [*lines, line(("None: no head can look ahead.", GREY))]
    weights = {
        (layer, head): float(snapshot.pattern(layer, head, range(query, query + 1))[0, key])
        for layer in range(config.layers)
        for head in range(config.heads)
    }
    down = height - len(lines)
    across = max(min(width // _HEAD_ENTRY, -(-len(weights) // down)), 1)
    ranked = sorted(weights, key=lambda head: -weights[head])[: down * across]

    def entry(layer: int, head: int) -> Text:
        style = "reverse" if (layer, head) == (controls.layer, controls.head) else ""
        weight, room = weights[layer, head], width // across
        text = line((f"{f'{layer}.{head}':>5}", style), f" {weight:4.0%} ", bar(weight, room - 12))
        text.truncate(room, pad=True)
        return clickable(text, f"show_head({layer}, {head})")

    return lines + [line(*(entry(*head) for head in ranked[row::down])) for row in range(down)]


def arithmetic(snapshot: Snapshot, controls: Controls, width: int) -> list[Text]:
    query, key = _selected(snapshot, controls)
    q, k, _ = snapshot.head(controls.layer, controls.head)
    dot, scale = float(q[query] @ k[key]), snapshot.config.score_scale(controls.layer)
    (row,) = snapshot.pattern(controls.layer, controls.head, range(query, query + 1))
    if snapshot.config.causal and key > query:
        outcome = "masked, because it comes later → 0%"
    elif not snapshot.sees(controls.layer, query, key):
        outcome = "masked, because it is outside the window → 0%"
    else:
        outcome = f"softmax over the row → {percent(row[key])}"
        if snapshot.config.score_cap:
            outcome = f"capped at ±{snapshot.config.score_cap:g};  {outcome}"
        if (bias := snapshot.bias(controls.head, range(query, query + 1))) is not None:
            outcome = f"{bias[0, key]:+.2f} for the distance;  {outcome}"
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
    table: NextTokens, before: Array | None, off: Sequence[tuple[int, int]], width: int
) -> list[Text]:
    """With heads off, each row also shows its change in percentage points."""
    _, *rows = draw_next_tokens([table], width - 3 - (0 if before is None else 7), logits=False)
    names = ", ".join(f"{layer}.{head}" for layer, head in off)
    lines = [line(("Next token", "bold"), (f" with {names} off" if off else "", RED))]
    for number, (row, each) in enumerate(zip(rows, table.candidates, strict=True), 1):
        text = line((f"{number:>2} ", GREY), row)
        if before is not None:
            change = 100 * (each.probability - before[each.id])
            text.append(
                f"{change:+7.1f}", GREY if abs(change) < 0.05 else GREEN if change > 0 else RED
            )
        lines.append(clickable(text, f"pick({number})"))
    return lines


def lens_rows(lens: Lens, width: int, height: int) -> list[Text]:
    """If not every layer fits, they are taken evenly, and the last is always there."""
    _, *rows = draw_layers(lens, width)
    rows = [row if width >= _LENS_ROW else row[:_LENS_RANK] for row in rows]
    shown = np.unique(np.linspace(len(rows) - 1, 0, max(height - 1, 1)).round().astype(int))
    return [
        line(("Logit lens", "bold"), (f"; rank of {quoted(lens.target)}", GREY)),
        *(rows[i] for i in shown),
    ]


def _selected(snapshot: Snapshot, controls: Controls) -> tuple[int, int]:
    """The controls may be ahead of the snapshot, while the model runs."""
    last = len(snapshot.ids) - 1
    return min(controls.query, last), min(controls.key, last)


def _column_name(token: str, cell: int) -> str:
    """A narrow column has no room for ␣ and …, so it shows the first letters."""
    name = token if cell > 6 else (token.strip() or token)[: cell - 1]
    return " " + fitted(Token(name), cell - 1, right=True)


def _window(selected: int, count: int, room: int) -> range:
    """It moves in jumps, so that a click does not shift the cell from under the pointer."""
    room = max(min(room, count), 1)
    start = max(count - room * ((count - 1 - selected) // room + 1), 0)
    return range(start, start + room)
