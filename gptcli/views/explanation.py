"""One row of attention, worked through with the real numbers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.text import Text

from gptcli.analysis.explanation import Explanation
from gptcli.arrays import largest
from gptcli.views.escaping import Token
from gptcli.views.style import GREY, bar, caption, numbers, percent, quoted, short, table, title
from gptcli.views.view import Drawing, Row, View, fields_of

_SHOWN = 12


@dataclass
class ExplanationView(View):
    result: Explanation

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "position", "token", "dot_product", "score", "weight"

    def rows(self) -> Iterable[Row]:
        r = self.result
        for i, (token, dot) in enumerate(zip(r.tokens, r.dot_products.tolist(), strict=True)):
            score = None if r.masked[i] else float(r.scores[i])
            yield i, Token(token), dot, score, float(r.weights[i])

    def adjustments(self) -> str:
        """What happens to the scores between scaling and masking."""
        r = self.result
        capped = f", squash with {r.cap:g}·tanh(x/{r.cap:g})" if r.cap else ""
        return capped + ("" if r.bias is None else ", add this head's bias for the distance")

    def draw(self, width: int) -> Drawing:
        r = self.result
        size, turned = len(r.q), ", turned by its position" if r.rotated else ""
        shown = sorted(largest(r.weights, _SHOWN).tolist())
        yield title(
            f"How {quoted(r.tokens[r.position])} (position {r.position}) attends in "
            f"head {r.layer}.{r.head}"
        )
        yield ""
        yield Text(f"1. It makes a query q of {size} numbers{turned}:")
        yield Text("   " + numbers(r.q, width - 3))
        yield ""
        yield Text(f"2. Each token offers a key k{turned}. q·k measures the match:")
        yield table(
            (">", "token", "k", ">q·k"),
            (
                [
                    str(i),
                    short(r.tokens[i], 12),
                    numbers(r.k[i], width - 32),
                    f"{r.dot_products[i]:.2f}",
                ]
                for i in shown
            ),
        )
        yield ""
        scaling = (
            f"Divide by √{size}"
            if abs(r.scale * size**0.5 - 1) < 1e-6
            else f"Multiply by {r.scale:.3g}"
        )
        masking = ", hide later tokens" if any(r.masked[r.position :]) else ""
        if r.masked[0]:
            masking += f", hide those outside the window of {r.window:,}"
        scaling += self.adjustments()
        yield Text(f"3. {scaling}{masking}, and take the softmax: exp(score - top) / sum.")
        scores = np.where(r.masked, -np.inf, r.scores)
        exps = np.exp(scores - scores.max())
        rows: list[list[str | Text]] = [
            [
                str(i),
                short(r.tokens[i], 12),
                f"{r.scores[i]:.2f}",
                Text("-∞", GREY) if r.masked[i] else f"{scores[i]:.2f}",
                f"{exps[i]:.3f}",
                percent(r.weights[i]),
                bar(r.weights[i], width - 54),
            ]
            for i in shown
        ]
        rows.append(
            ["", Text("sum", GREY), "", "", f"{exps.sum():.3f}", percent(r.weights.sum()), ""]
        )
        yield table((">", "token", ">score", ">masked", ">exp", ">weight", ""), rows)
        yield ""
        yield Text("4. The head's output is the tokens' values v, mixed by those weights:")
        mixed: list[list[str | Text]] = [
            [short(r.tokens[i], 12), f"{r.weights[i]:.3f} ×", numbers(r.v[i], width - 25)]
            for i in shown
            if not r.masked[i]
        ]
        yield table(
            ("", ">", ""), [*mixed, [title("output"), "=", title(numbers(r.output, width - 25))]]
        )
        if len(shown) < len(r.tokens):
            yield caption(
                f"These are the {len(shown)} heaviest of {len(r.tokens):,} "
                "tokens. The sums cover all."
            )
        if not any(r.masked) and r.position == len(r.tokens) - 1:
            yield caption("No token comes later, so the mask hides nothing in this row.")
