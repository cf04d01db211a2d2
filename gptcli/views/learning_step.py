"""One step of learning."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gptcli.analysis.learning_step import LearningStep
from gptcli.views.escaping import Token
from gptcli.views.style import GREEN, GREY, bar, caption, line, percent, short, table, title
from gptcli.views.view import Drawing, Row, View, fields_of

_SHOWN = 16


@dataclass
class LearningStepView(View):
    result: LearningStep

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "token", "id", "probability_before", "probability_after"

    def rows(self) -> Iterable[Row]:
        return (
            (Token(t.token), t.id, t.probability_before, t.probability_after)
            for t in self.result.tokens
        )

    def draw(self, width: int) -> Drawing:
        r, weight = self.result, self.result.example
        yield title(f"1. Loss {r.loss_before:.3f}: the mean of -ln p over the right next tokens")
        yield from ("", title("2. Gradient: how much the loss depends on each part"))
        most = max(part.norm for part in r.gradients) or 1
        yield table(
            ("part", ">layer", ">size", ""),
            (
                [
                    g.part,
                    "" if g.layer is None else str(g.layer),
                    f"{g.norm:.3f}",
                    bar(g.norm / most, width - 32),
                ]
                for g in r.gradients
            ),
        )
        yield from (
            "",
            title(f"3. Update: every weight moves against its gradient, at rate {r.lr:.3g}"),
        )
        yield Text(f"{weight.name}{weight.index} moves most:")
        yield Text(f"{weight.before:.6f} - {r.lr:.3g} × {weight.gradient:.4f} = {weight.after:.6f}")
        yield from ("", title(f"4. Loss {r.loss_after:.3f}, on the same text"))
        yield table(
            ("token", ">before", ">after", ""),
            (
                [
                    short(t.token),
                    percent(t.probability_before),
                    percent(t.probability_after),
                    line(
                        bar(t.probability_before, (width - 40) // 2, GREY),
                        "→",
                        bar(t.probability_after, (width - 40) // 2, GREEN),
                    ),
                ]
                for t in r.tokens[:_SHOWN]
            ),
        )
        more = (
            f"These are the first {_SHOWN} of {len(r.tokens):,} tokens. "
            if len(r.tokens) > _SHOWN
            else ""
        )
        yield caption(f"{more}Training repeats this on many texts. Nothing was saved.")
