"""A logit's shares, by part of the model and by input token."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gptcli.analysis.attribution import Attribution, Component
from gptcli.views.causes import SPREAD_NOTE, quantity, with_spread
from gptcli.views.escaping import Token
from gptcli.views.style import caption, quoted, short, signed_bar, table, title
from gptcli.views.view import Drawing, Row, View, fields_of

_COMPONENTS, _TOKENS = 12, 20

PARTS_NOTE = (
    "These sum to it. Each is what that part adds to the predicting token's stream, so a part that "
    "only informs later ones does not show."
)


@dataclass
class AttributionView(View):
    result: Attribution

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "kind", "name", "share", *["spread"] * bool(self.result.pairs)

    def rows(self) -> Iterable[Row]:
        for part in self.result.components:
            yield (part.kind, part.name, part.contribution, part.spread)[: len(self.header())]
        yield from (("token", Token(each.token), each.attribution) for each in self.result.tokens)

    def draw(self, width: int) -> Drawing:
        r, parts, shares = self.result, self.parts(), self.token_shares()
        most, spreads = max(map(abs, parts.values())) or 1, self.spreads()
        yield title(self.heading())
        yield from map(caption, self.findings())
        yield ""
        yield table(
            ("written by", ">share", *[""] * bool(r.pairs), ""),
            (
                [
                    name,
                    f"{x:+.3f}",
                    *[f"± {spreads[name]:.3f}" if name in spreads else ""] * bool(r.pairs),
                    signed_bar(x / most, width - (38 if r.pairs else 28)),
                ]
                for name, x in parts.items()
            ),
        )
        yield caption(SPREAD_NOTE * bool(r.pairs) + PARTS_NOTE)
        if not shares:
            return

        yield ""
        most = max(map(abs, shares.values())) or 1
        unsure = {i for i in shares if (r.tokens[i].low or 0) < 0 < (r.tokens[i].high or 0)}
        yield title(self.token_heading())
        yield table(
            (">", "input token", ">share", "", ""),
            (
                [
                    str(i),
                    short(r.tokens[i].token, 14),
                    f"{share:+.3f}",
                    "?" * (i in unsure),
                    signed_bar(share / most, width - 37),
                ]
                for i, share in shares.items()
            ),
        )
        method, *others = self.token_notes()
        yield caption(method + " ? means that the sign depends on which." * bool(unsure))
        yield from map(caption, others)

    def heading(self) -> str:
        r = self.result
        return f"{quantity(r)}: {with_spread(r, r.logit_difference, r.spread, '.3f')}"

    def findings(self) -> Iterator[str]:
        r = self.result
        if r.unedited is not None:
            change = r.logit_difference - r.unedited
            yield f"The unedited model gives {r.unedited:.3f}, so the edits make {change:+.3f}."
        if r.accuracy is not None:
            yield f"The target leads in {r.accuracy:.0%} of the pairs."

    def spreads(self) -> dict[str, float]:
        return {_part_name(part): part.spread for part in self.result.components}

    def parts(self) -> dict[str, float]:
        """The strongest, and then all the others together."""
        ranked = sorted(self.result.components, key=lambda part: -abs(part.contribution))
        parts = {
            _part_name(p): p.contribution
            for p in sorted(ranked[:_COMPONENTS], key=lambda part: -part.contribution)
        }
        if rest := ranked[_COMPONENTS:]:
            parts[f"{len(rest)} others"] = sum(part.contribution for part in rest)
        return parts

    def token_heading(self) -> str:
        r, what = self.result, "that difference"
        if r.versus is None:
            what = f"the log-probability of {quoted(r.target or '')}, {r.score:.3f}"
        return f"What each input token adds to {what}"

    def token_shares(self) -> dict[int, float]:
        """The largest, by position."""
        tokens = self.result.tokens
        shares = [(i, t.attribution) for i, t in enumerate(tokens) if t.attribution is not None]
        return dict(sorted(sorted(shares, key=lambda item: -abs(item[1]))[:_TOKENS]))

    def token_notes(self) -> Iterator[str]:
        r = self.result
        measured = sum(token.attribution is not None for token in r.tokens)
        yield _method(r)
        if check := r.completeness:
            yield (
                f"They sum to {check.total:+.3f}, and the rise from the baseline is "
                f"{check.rise:+.3f}. "
                + (
                    f"That agrees, after {check.points} points."
                    if check.holds
                    else f"{check.points} points were too few, so do not trust these shares."
                )
            )
        if r.mask is not None:
            yield f"The mask at position {r.mask} stays as it is."
        if measured < len(r.tokens) - (r.mask is not None):
            yield (
                f"Of {len(r.tokens):,} tokens, the {measured:,} with the largest gradients "
                "were measured. --measure N takes more."
            )
        if measured > _TOKENS:
            yield f"These are the {_TOKENS} largest of {measured:,}."


def _part_name(part: Component) -> str:
    return f"head {part.name}" if part.kind == "head" else part.name


def _method(result: Attribution) -> str:
    """What it can and cannot show."""
    if result.method == "occlusion":
        return (
            "Occlusion: what is lost when that token alone is replaced. It misses a token that "
            "another can stand in for, and the shares need not add up. The substitutes are "
            "random tokens."
        )
    return (
        "Integrated gradients: all tokens fade in together, so the shares add up, but a sign need "
        "not say what that token does alone. The baselines are random tokens."
    )
