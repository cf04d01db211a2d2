"""What caused a prediction: direct attribution, and activation patching."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptcli.analysis.attribution import Attribution
from gptcli.analysis.patching import Patching
from gptcli.arrays import Array, largest
from gptcli.views.escaping import Token, token_text
from gptcli.views.grid import grid
from gptcli.views.style import caption, quoted, short, signed_bar, table, title
from gptcli.views.view import Drawing, Row, View, fields_of

_COMPONENTS, _TOKENS = 12, 20
PARTS_NOTE = "These sum to it. Each is what that part adds to the predicting token's stream."


def _quantity(target: str, versus: str | None) -> str:
    return f"Logit of {quoted(target)}" + ("" if versus is None else f" minus {quoted(versus)}")


@dataclass
class AttributionView(View):
    result: Attribution

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "kind", "name", "share"

    def rows(self) -> Iterable[Row]:
        yield from ((part.kind, part.name, part.contribution) for part in self.result.components)
        yield from (("token", Token(each.token), each.attribution) for each in self.result.tokens)

    def draw(self, width: int) -> Drawing:
        r, parts, shares = self.result, self.parts(), self.token_shares()
        most = max(map(abs, parts.values())) or 1
        yield from (title(self.heading()), "")
        yield table(
            ("written by", ">share", ""),
            ([name, f"{x:+.3f}", signed_bar(x / most, width - 28)] for name, x in parts.items()),
        )
        yield from (caption(PARTS_NOTE), "")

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
        return f"{_quantity(r.target, r.versus)}: {r.logit_difference:.3f}"

    def parts(self) -> dict[str, float]:
        """The strongest, and then all the others together."""
        ranked = sorted(self.result.components, key=lambda part: -abs(part.contribution))
        parts = {
            f"head {p.name}" if p.kind == "head" else p.name: p.contribution
            for p in sorted(ranked[:_COMPONENTS], key=lambda part: -part.contribution)
        }
        if rest := ranked[_COMPONENTS:]:
            parts[f"{len(rest)} others"] = sum(part.contribution for part in rest)
        return parts

    def token_heading(self) -> str:
        r, what = self.result, "that difference"
        if r.versus is None:
            what = f"the log-probability of {quoted(r.target)}, {r.score:.3f}"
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


@dataclass
class PatchingView(View):
    result: Patching

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result) | {"effects": self.result.effects}

    def array(self) -> Array:
        return self.result.effects

    def header(self) -> Sequence[str]:
        return "layer", self.result.by, "effect", "logit_difference"

    def rows(self) -> Iterable[Row]:
        effects, patched = self.result.effects, self.result.patched
        return ((*at, float(effects[at]), float(patched[at])) for at in np.ndindex(effects.shape))

    def draw(self, width: int) -> Drawing:
        r = self.result
        yield from (title(self.heading()), caption(self.method()))
        layers = [str(layer) for layer in range(len(r.effects))]
        if r.by == "head":
            rows, columns, effects = (
                [f"layer {n}" for n in layers],
                [str(h) for h in range(r.effects.shape[1])],
                r.effects,
            )
        else:
            shown = self.shown_positions()
            rows, columns, effects = [self.token(i) for i in shown], layers, r.effects.T[shown]
        most = max(float(np.abs(effects).max()), 1e-9)
        across = max((width - 18) // 5, 1)
        for start in range(0, len(columns), across):
            part = effects[:, start : start + across]

            def cell(row: int, column: int, part: Array = part) -> tuple[str, float]:
                return f"{round(100 * float(part[row, column]))}%", abs(
                    float(part[row, column])
                ) / most

            yield from ("", *grid(rows, columns[start : start + across], cell, width, 5))
        yield caption(
            f"{'Heads' if r.by == 'head' else 'Layers'} across. A negative "
            "share pushes the other way."
        )

    def heading(self) -> str:
        r = self.result
        return f"{_quantity(r.target, r.versus)}: {r.clean:.2f} clean, {r.corrupt:.2f} corrupt"

    def method(self) -> str:
        by_head = self.result.by == "head"
        what = "one head's output" if by_head else "the stream entering one layer at one token"
        return (
            f"The share of that gap which comes back when {what} is copied from the "
            "clean run into the corrupt one."
        )

    def shown_positions(self) -> list[int]:
        return sorted(largest(np.abs(self.result.effects).max(axis=0), _TOKENS).tolist())

    def token(self, position: int) -> str:
        clean, corrupt = self.result.clean_tokens[position], self.result.corrupt_tokens[position]
        return f"{position:>2} {token_text(clean)}" + (
            "" if clean == corrupt else f"/{token_text(corrupt)}"
        )
