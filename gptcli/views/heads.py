"""Heads ranked by known behaviours."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from operator import attrgetter
from typing import Any

from gptcli.analysis.heads import BEHAVIOURS, HeadScores
from gptcli.views.style import GREY, caption, heat_style, line, title
from gptcli.views.view import Drawing, Row, View, fields_of

MEANINGS = (
    "looks one token back",
    "looks at an earlier copy of its own token",
    "looks at what followed its token before, to repeat it",
    "rests on the first token",
)


@dataclass
class HeadsView(View):
    result: HeadScores

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "layer", "head", *BEHAVIOURS

    def rows(self) -> Iterable[Row]:
        return map(astuple, self.result.heads)

    def draw(self, width: int) -> Drawing:
        r = self.result
        yield title(f"What the {len(r.heads)} heads do")
        yield caption(
            f"Share of attention, on {r.length} random tokens followed by the "
            f"same {r.length} again."
        )
        for behaviour, meaning in zip(BEHAVIOURS, MEANINGS, strict=True):
            score = attrgetter(behaviour)
            best = sorted(r.heads, key=score, reverse=True)[: max(width // 12, 1)]
            yield from ("", line((behaviour.replace("_", " "), "bold"), (f": {meaning}", GREY)))
            yield line(
                *(
                    line(f"{f'{h.layer}.{h.head}':>6} ", (f" {score(h):.2f}", heat_style(score(h))))
                    for h in best
                )
            )
        if r.first_loss is not None and r.repeat_loss is not None:
            yield from (
                "",
                title(
                    f"Loss: {r.first_loss:.2f} on the random tokens, "
                    f"{r.repeat_loss:.2f} on their repetition"
                ),
            )
            yield caption(
                "The drop is copying. Switch heads off with --ablate to see which it needs."
            )
