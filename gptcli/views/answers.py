"""A chat model's answers, scored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gptcli.analysis.answer_scores import ChatScore
from gptcli.views.style import caption, fitted, percent, table, title
from gptcli.views.view import Drawing, Row, View, fields_of

_MISSES = 5


@dataclass
class ChatScoreView(View):
    scores: list[ChatScore]

    def data(self) -> Mapping[str, Any]:
        each = [fields_of(score) for score in self.scores]
        return each[0] if len(each) == 1 else {"models": each}

    def header(self) -> Sequence[str]:
        return "model", "answers", "loss", "perplexity", "bits_per_byte", "exact"

    def rows(self) -> Iterable[Row]:
        return (
            (s.model, len(s.answers), s.loss, s.perplexity, s.bits_per_byte, s.exact)
            for s in self.scores
        )

    def draw(self, width: int) -> Drawing:
        last = self.scores[-1]
        yield from (title(f"The assistant's {len(last.answers):,} answers"), "")
        yield table(
            ("model", ">loss", ">perplexity", ">bits per byte", ">exact", ""),
            (
                [
                    s.model,
                    f"{s.loss:.3f}",
                    f"{s.perplexity:,.2f}",
                    f"{s.bits_per_byte:.3f}",
                    f"{sum(answer.exact for answer in s.answers):,}",
                    percent(s.exact),
                ]
                for s in self.scores
            ),
        )
        yield caption("An answer is exact if greedy decoding gives it word for word.")
        misses = sorted((x for x in last.answers if not x.exact), key=lambda x: -x.loss)[:_MISSES]
        if not misses:
            return
        room = max((width - 18) // 2, 8)
        yield from ("", title(f"What {last.model} finds hardest"), "")
        yield table(
            (">line", ">loss", "question", "answer in the file"),
            (
                [
                    f"{x.line:,}",
                    f"{x.loss:.2f}",
                    *(fitted(" ".join(text.split()), room) for text in (x.question, x.answer)),
                ]
                for x in misses
            ),
        )
