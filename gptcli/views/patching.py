"""Patching as a grid of effects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptcli.analysis.patching import Patching
from gptcli.arrays import Array, largest
from gptcli.views.causes import SPREAD_NOTE, quantity, with_spread
from gptcli.views.escaping import token_text
from gptcli.views.grid import grid
from gptcli.views.style import caption, table, title
from gptcli.views.view import Cells, Drawing, Row, View, fields_of

_STRONGEST, _TOKENS = 8, 20

_PATCHED = {
    "position": "the stream entering one layer at one token",
    "head": "one head's output",
    "q": "one head's query",
    "k": "one head's key",
    "v": "one head's value",
    "mlp": "one MLP's output",
}


@dataclass
class PatchingView(View):
    result: Patching

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result) | {"effects": self.result.effects}

    def array(self) -> Array:
        return self.result.effects

    def header(self) -> Sequence[str]:
        place = "head" if self.is_by_head else self.result.by
        return "layer", place, "effect", "logit_difference", *["spread"] * bool(self.result.pairs)

    def rows(self) -> Iterable[Row]:
        r = self.result
        columns = r.effects, r.patched, *[r.spread] * bool(r.pairs)
        return ((*at, *(float(x[at]) for x in columns)) for at in np.ndindex(r.patched.shape))

    @property
    def is_by_head(self) -> bool:
        return self.result.by not in ("position", "mlp")

    def draw(self, width: int) -> Drawing:
        r = self.result
        yield from (title(self.heading()), caption(self.method()))
        layers, effects = [str(layer) for layer in range(len(r.effects))], r.effects
        if self.is_by_head:
            rows, columns = [f"layer {n}" for n in layers], list(map(str, range(effects.shape[1])))
        elif r.by == "mlp":
            rows, columns, effects = ["MLP"], layers, effects.T
        else:
            shown = self.shown_positions()
            rows, columns, effects = [self.token(i) for i in shown], layers, effects.T[shown]
        most = max(float(np.abs(effects).max()), 1e-9)
        across = max((width - 18) // 5, 1)
        for start in range(0, len(columns), across):
            part = effects[:, start : start + across]

            def cell(row: int, column: int, part: Array = part) -> tuple[str, float]:
                effect = float(part[row, column])
                return f"{round(100 * effect)}%", abs(effect) / most

            yield from ("", *grid(rows, columns[start : start + across], cell, width, 5))
        across_it = "Heads" if self.is_by_head else "Layers"
        yield caption(f"{across_it} across. A negative share pushes the other way.")
        if (strongest := self.strongest())[1]:
            yield from ("", table(*strongest))
        yield caption(self.limits())

    def heading(self) -> str:
        r = self.result
        clean = with_spread(r, r.clean, r.clean_spread, ".2f")
        corrupt = with_spread(r, r.corrupt, r.corrupt_spread, ".2f")
        return f"{quantity(r)}: {clean} clean, {corrupt} corrupt"

    def method(self) -> str:
        r, way = self.result, ""
        if r.to:
            more = f" and {len(r.to) - 12} more" * (len(r.to) > 12)
            way = f", but only along its direct way into {', '.join(r.to[:12])}{more}"
        return (
            f"The share of that gap which comes back when {_PATCHED[r.by]} is copied from the "
            f"clean run into the corrupt one{way}."
        )

    def limits(self) -> str:
        """What it can and cannot show."""
        r = self.result
        notes = SPREAD_NOTE * bool(r.pairs)
        if r.pairs and r.by == "position":
            notes += "The texts are lined up at their ends, and the tokens are the longest pair's. "
        if r.to:
            return (
                notes + "Path patching shows who informs those inputs directly, not through others."
            )
        return (
            notes + "Patching shows what is enough alone, and misses parts that only work together."
        )

    def strongest(self) -> Cells:
        r, effects = self.result, self.result.effects
        rows = []
        for cell in largest(np.abs(effects).ravel(), _STRONGEST).tolist():
            layer, place = at = divmod(cell, effects.shape[1])
            if r.by == "position":
                name = f"layer {layer}, token {self.token(place).strip()}"
            else:
                name = {"mlp": f"mlp{layer}", "head": f"{layer}.{place}"}.get(
                    r.by, f"{layer}.{place}.{r.by}"
                )
            if effects[at]:
                rows.append([name, with_spread(r, effects[at], r.spread[at], "+.1%")])
        return ("strongest", ">share"), rows

    def shown_positions(self) -> list[int]:
        return sorted(largest(np.abs(self.result.effects).max(axis=0), _TOKENS).tolist())

    def token(self, position: int) -> str:
        clean, corrupt = self.result.clean_tokens[position], self.result.corrupt_tokens[position]
        return f"{position:>2} {token_text(clean)}" + (
            "" if clean == corrupt else f"/{token_text(corrupt)}"
        )
