"""The table of next tokens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gptcli.analysis.prediction import Candidate, Gap, NextTokens, Prediction
from gptcli.text.lines import excerpt
from gptcli.views.escaping import Token
from gptcli.views.style import (
    GREY,
    SERIES,
    bar,
    caption,
    counted,
    fitted,
    line,
    percent,
    title,
    widest,
)
from gptcli.views.view import Drawing, Row, View, fields_of

EACH_ALONE = "Each mask is filled while the others are still masks, so the guesses may not agree."


@dataclass
class PredictionView(View):
    result: Prediction

    def data(self) -> Mapping[str, Any]:
        """The first temperature's table stands at the top level."""
        tokens, tables = self.result.tokens, self.result.tables
        masks = [
            {"position": gap.position, **fields_of(gap.tables[0]), "temperatures": gap.tables}
            for gap in self.result.masks
        ]
        return {
            "text": tokens.text,
            "tokens": tokens.labels,
            "ids": tokens.ids,
            **fields_of(tables[0]),
            "temperatures": tables,
            **({"masks": masks} if masks else {}),
        }

    def header(self) -> Sequence[str]:
        tables = self.result.tables
        named = [f"probability_at_{one.temperature:g}" for one in tables]
        place = ["position"] * bool(self.result.masks)
        return ["token", "id", "logit", *(named if len(tables) > 1 else ["probability"]), *place]

    def rows(self) -> Iterable[Row]:
        for gap in self._gaps():
            for row, each in enumerate(gap.candidates):
                yield (
                    Token(each.token),
                    each.id,
                    each.logit,
                    *(t.candidates[row].probability for t in gap.tables),
                    *[gap.position] * bool(self.result.masks),
                )

    def draw(self, width: int) -> Drawing:
        for number, gap in enumerate(self._gaps()):
            yield from [""] * bool(number)
            yield from (title(self.heading(gap)), "")
            yield from draw_next_tokens(gap.tables, width)
            yield ""
            for one in gap.tables:
                yield from map(caption, table_notes(one))
        if len(self.result.masks) > 1:
            yield from ("", caption(EACH_ALONE))

    def heading(self, gap: Gap) -> str:
        text, masks = self.result.tokens.text, self.result.masks
        if not masks:
            return f"What follows “{'…' + text[-50:] if len(text) > 50 else text}”"
        start, end = self.result.tokens.spans[gap.position] or (0, 0)
        before = "…" + text[start - 30 : start] if start > 31 else text[:start]
        which = f"mask {masks.index(gap) + 1} of {len(masks)}" if len(masks) > 1 else "the mask"
        return f"What fills {which} in “{before}____{excerpt(text[end:], 30)}”"

    def _gaps(self) -> Sequence[Gap]:
        return self.result.masks or [Gap(len(self.result.tokens) - 1, self.result.tables)]


def table_notes(table: NextTokens) -> Iterator[str]:
    rest = 1 - sum(each.probability for each in table.candidates)
    yield (
        f"At temperature {table.temperature:g}: the other tokens share "
        f"{percent(rest if rest > 1e-9 else 0)}; entropy {table.entropy_bits:.1f} bits."
    )
    for cut in table.removed:
        yield (
            f"  {cut.filter} removed {counted(cut.tokens, 'token')}, which held "
            f"{percent(cut.probability)}."
        )


def draw_next_tokens(
    tables: Sequence[NextTokens], width: int, *, logits: bool = True
) -> Iterator[Text]:
    """A header, then one row for each candidate. All bars share one scale."""
    candidates = tables[0].candidates
    label = max(widest((Token(each.token) for each in candidates), min(18, width // 3)), 5)
    logit = 8 if logits and width - label > 10 + 14 * len(tables) else 0
    column = max((width - label - logit) // len(tables), 7)
    tallest = max(each.probability for one in tables for each in one.candidates)

    def cell(each: Candidate, colour: str) -> Text:
        if each.removed_by:
            return line((f"{each.removed_by:>7}".ljust(column), GREY))
        drawn = bar(each.probability / tallest, column - 8, colour) if column > 8 else ""
        text = line(f"{percent(each.probability):>7} ", drawn)
        text.truncate(column, pad=True)
        return text

    names = (
        fitted(f"  {'temperature ' if column > 18 else 'T='}{t.temperature:g}", column)
        for t in tables
    )
    yield line(("token".ljust(label) + "   logit"[:logit] + "".join(names), GREY))
    for row, each in enumerate(candidates):
        yield line(
            (
                fitted(Token(each.token), label),
                GREY if all(t.candidates[row].removed_by for t in tables) else "",
            ),
            (f"{each.logit:8.2f}"[:logit], GREY),
            *(cell(t.candidates[row], SERIES[i % len(SERIES)]) for i, t in enumerate(tables)),
        )
