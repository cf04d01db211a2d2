"""Heads ranked by how much one word looks at another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gptcli.analysis.head_search import HeadSearch, Occurrence
from gptcli.views.style import bar, caption, quoted, table, title
from gptcli.views.view import Drawing, Row, View, fields_of

_HEADS, _KEYS = 10, 4


@dataclass
class HeadSearchView(View):
    result: HeadSearch

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "layer", "head", "weight"

    def rows(self) -> Iterable[Row]:
        return ((each.layer, each.head, each.weight) for each in self.result.heads)

    def draw(self, width: int) -> Drawing:
        r, best = self.result, self.result.heads[:_HEADS]
        columns = r.keys if 1 < len(r.keys) <= _KEYS else []
        yield from (title(self.heading()), caption(self.measure()), "")
        yield table(
            (">head", ">weight", *(f">to {_place(key)}" for key in columns), ""),
            (
                [
                    f"{each.layer}.{each.head}",
                    f"{each.weight:.0%}",
                    *(f"{weight:.0%}" for weight in each.by_key[: len(columns)]),
                    bar(each.weight, width - 16 - 12 * len(columns)),
                ]
                for each in best
            ),
        )
        yield ""
        if len(r.keys) > 1:
            one = f"{r.keys[-1].word}@{r.keys[-1].positions[0]}"
            yield caption(f"The word occurs {len(r.keys)} times. {one} names just one.")
        if r.keys[0].positions[0] == 0:
            yield caption("Heads often rest on the first token, whatever it is.")
        some = f"The {len(best)} strongest of {len(r.heads)}. " * (len(best) < len(r.heads))
        yield caption(
            f"{some}To see if the model needs one, try --ablate {best[0].layer}.{best[0].head} "
            "on inspect next."
        )

    def heading(self) -> str:
        r = self.result
        return f"Heads that take {quoted(r.query.word)} to {quoted(r.keys[0].word)}"

    def measure(self) -> str:
        r = self.result
        places = ", ".join(map(_place, r.keys[:8])) + ", …" * (len(r.keys) > 8)
        return (
            f"The share of attention from position {_place(r.query)} to {places}. "
            f"Spread evenly, it would be {r.even:.0%}."
        )


def _place(occurrence: Occurrence) -> str:
    first, last = occurrence.positions[0], occurrence.positions[-1]
    return str(first) if first == last else f"{first}–{last}"
