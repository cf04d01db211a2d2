"""What caused a prediction: direct attribution, and activation patching."""

from collections.abc import Iterable, Mapping, Sequence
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
        r = self.result
        ranked = sorted(r.components, key=lambda part: -abs(part.contribution))
        parts = [
            (f"head {p.name}" if p.kind == "head" else p.name, p.contribution)
            for p in ranked[:_COMPONENTS]
        ]
        parts.sort(key=lambda part: -part[1])
        if rest := ranked[_COMPONENTS:]:
            parts.append((f"{len(rest)} others", sum(part.contribution for part in rest)))
        most = max(abs(share) for _, share in parts) or 1
        yield from (title(f"{_quantity(r.target, r.versus)}: {r.logit_difference:.3f}"), "")
        yield table(
            ("written by", ">share", ""),
            ([name, f"{x:+.3f}", signed_bar(x / most, width - 28)] for name, x in parts),
        )
        yield caption("These sum to it. Each is what that part adds to the last token's stream.")

        yield ""
        yield from self._draw_tokens(width)

    def _draw_tokens(self, width: int) -> Drawing:
        r = self.result
        shares = {i: t.attribution for i, t in enumerate(r.tokens) if t.attribution is not None}
        shown = sorted(sorted(shares, key=lambda i: -abs(shares[i]))[:_TOKENS])
        most = max(map(abs, shares.values())) or 1
        unsure = {i for i in shown if (r.tokens[i].low or 0) < 0 < (r.tokens[i].high or 0)}
        what = "that difference"
        if r.versus is None:
            what = f"the log-probability of {quoted(r.target)}, {r.score:.3f}"
        yield title(f"What each input token adds to {what}")
        yield table(
            (">", "input token", ">share", "", ""),
            (
                [
                    str(i),
                    short(r.tokens[i].token, 14),
                    f"{shares[i]:+.3f}",
                    "?" * (i in unsure),
                    signed_bar(shares[i] / most, width - 37),
                ]
                for i in shown
            ),
        )
        yield caption(_method(r) + " ? means that the sign depends on which." * bool(unsure))
        if check := r.completeness:
            yield caption(
                f"They sum to {check.total:+.3f}, and the rise from the baseline is "
                f"{check.rise:+.3f}. "
                + (
                    f"That agrees, after {check.points} points."
                    if check.holds
                    else f"{check.points} points were too few, so do not trust these shares."
                )
            )
        if len(shares) < len(r.tokens):
            yield caption(
                f"Of {len(r.tokens):,} tokens, the {len(shares):,} with the largest gradients "
                "were measured. --measure N takes more."
            )
        if len(shown) < len(shares):
            yield caption(f"These are the {len(shown)} largest of {len(shares):,}.")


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
        yield title(
            f"{_quantity(r.target, r.versus)}: {r.clean:.2f} clean, {r.corrupt:.2f} corrupt"
        )
        what = (
            "one head's output" if r.by == "head" else "the stream entering one layer at one token"
        )
        yield caption(
            f"The share of that gap which comes back when {what} is copied from the "
            "clean run into the corrupt one."
        )
        layers = [str(layer) for layer in range(len(r.effects))]
        if r.by == "head":
            rows, columns, effects = (
                [f"layer {n}" for n in layers],
                [str(h) for h in range(r.effects.shape[1])],
                r.effects,
            )
        else:
            shown = sorted(largest(np.abs(r.effects).max(axis=0), _TOKENS).tolist())
            rows, columns, effects = [self._token(i) for i in shown], layers, r.effects.T[shown]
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

    def _token(self, position: int) -> str:
        clean, corrupt = self.result.clean_tokens[position], self.result.corrupt_tokens[position]
        return f"{position:>2} {token_text(clean)}" + (
            "" if clean == corrupt else f"/{token_text(corrupt)}"
        )
