"""One head's QK and OV circuits, and the heads that it composes with."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gptcli.analysis.composition import DISTANCES, Composition
from gptcli.analysis.direct_effects import TokenEffect
from gptcli.analysis.head_circuits import AMONG, HeadCircuits
from gptcli.views.escaping import Token, token_text
from gptcli.views.style import caption, percent, table, title
from gptcli.views.view import Cells, Drawing, Row, View, fields_of

_PARTNERS = 4
_WAYS = {"q": "queries", "k": "keys", "v": "values"}


@dataclass
class HeadCircuitsView(View):
    result: HeadCircuits

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "kind", "from", "to", "value"

    def rows(self) -> Iterable[Row]:
        r, own = self.result, _name(self.result)
        for score in ("copying", "suppression", "matching", "eigenvalue_score"):
            yield score, None, None, getattr(r, score)
        for reading in r.qk:
            yield from (
                ("qk", Token(reading.token), Token(x.token), x.effect) for x in reading.keys
            )
        for writing in r.ov:
            for x in (*writing.promotes, *writing.suppresses):
                yield "ov", Token(writing.token), Token(x.token), x.effect
        for way in _WAYS:
            yield from ((f"{way}_composition", _name(x), own, getattr(x, way)) for x in r.earlier)
            yield from ((f"{way}_composition", own, _name(x), getattr(x, way)) for x in r.later)

    def draw(self, width: int) -> Drawing:
        yield title(self.heading())
        for heading, cells in self.tables():
            yield from ("", title(heading), table(*cells))
        yield from ("", caption(self.limits()))

    def heading(self) -> str:
        return f"What head {_name(self.result)} reads and writes"

    def tables(self) -> Iterator[tuple[str, Cells]]:
        r = self.result
        yield (
            f"Scores, over {r.tokens:,} {'chosen' if r.words else 'common'} tokens",
            self._scores(),
        )
        keys = [[token_text(x.token), _effects(x.keys)] for x in r.qk]
        yield (
            "QK: which token looks at which",
            (("query", "its best keys, with their scores"), keys),
        )
        effects = [
            [token_text(x.token), _effects(x.promotes), _effects(x.suppresses)] for x in r.ov
        ]
        yield (
            "OV: what looking at a token does to the logits",
            (("token", "raises", "lowers"), effects),
        )
        partners = [
            [f"{wording} {noun}", _strongest(heads, way)]
            for wording, heads in (("into its", r.earlier), ("from it, into their", r.later))
            for way, noun in _WAYS.items()
            if heads
        ]
        if partners:
            chance = f"random weights give {r.chance_composition:.3f}"
            yield f"Composition with other heads: {chance}", (("", ""), partners)

    def limits(self) -> str:
        rotary = f" QK is averaged over distances up to {DISTANCES}." * self.result.rotary
        return (
            "This shows what the weights can do with single tokens, not what the head does in a "
            "text: it misses heads that go by position or by what other heads wrote, as induction "
            f"heads do.{rotary} OV is for a final stream of size 1."
        )

    def _scores(self) -> Cells:
        r, chance = self.result, f"(chance: {percent(self.result.chance_copying)})"
        return ("", ">", ""), [
            ["copying", percent(r.copying), f"are among the {AMONG} that they raise most {chance}"],
            ["suppression", percent(r.suppression), f"are among the {AMONG} that they lower most"],
            ["matching", percent(r.matching), "have their own token as their best key"],
            [
                "eigenvalues",
                f"{r.eigenvalue_score:+.2f}",
                "of OV: +1 only copies, −1 only suppresses",
            ],
        ]


def _name(head: HeadCircuits | Composition) -> str:
    return f"{head.layer}.{head.head}"


def _effects(tokens: Sequence[TokenEffect]) -> str:
    return ",  ".join(f"{token_text(x.token)}\xa0{x.effect:+.1f}" for x in tokens)


def _strongest(heads: Sequence[Composition], way: str) -> str:
    best = sorted(heads, key=lambda head: -getattr(head, way))[:_PARTNERS]
    return ",  ".join(f"{_name(head)}\xa0({getattr(head, way):.3f})" for head in best)
