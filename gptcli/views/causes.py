"""What caused a prediction: direct attribution, and activation patching."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptcli.analysis.attribution import Attribution, Component
from gptcli.analysis.patching import Patching
from gptcli.arrays import Array, largest
from gptcli.views.escaping import Token, token_text
from gptcli.views.grid import grid
from gptcli.views.style import caption, counted, quoted, short, signed_bar, table, title
from gptcli.views.view import Cells, Drawing, Row, View, fields_of
lazy from gptcli.analysis.circuit import Circuit

type Experiment = "Attribution | Patching | Circuit"

_COMPONENTS, _TOKENS, _STRONGEST = 12, 20, 8
PARTS_NOTE = (
    "These sum to it. Each is what that part adds to the predicting token's stream, so a part that "
    "only informs later ones does not show."
)
SPREAD_NOTE = "± is the standard deviation over the pairs. "
_PATCHED = {
    "position": "the stream entering one layer at one token",
    "head": "one head's output",
    "q": "one head's query",
    "k": "one head's key",
    "v": "one head's value",
    "mlp": "one MLP's output",
}


def quantity(result: Experiment) -> str:
    if pairs := result.pairs:
        what = "logit difference" if pairs.has_versus else "logit of the target"
        return f"Mean {what} over {counted(pairs.count, 'pair')}"
    against = "" if result.versus is None else f" minus {quoted(result.versus)}"
    return f"Logit of {quoted(result.target or '')}{against}"


def with_spread(result: Experiment, value: float, spread: float, form: str) -> str:
    return f"{value:{form}}" + (f" ± {spread:{form.lstrip('+')}}" if result.pairs else "")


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


@dataclass
class PatchingView(View):
    result: Patching

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result) | {"effects": self.result.effects}

    def array(self) -> Array:
        return self.result.effects

    def header(self) -> Sequence[str]:
        place = "head" if self.is_by_head else self.result.by
        return "layer", place, "effect", "logit_difference", *["spread"] * bool(self.result.pairs)

    def rows(self) -> Iterable[Row]:
        r = self.result
        columns = r.effects, r.patched, *[r.spread] * bool(r.pairs)
        return ((*at, *(float(x[at]) for x in columns)) for at in np.ndindex(r.patched.shape))

    @property
    def is_by_head(self) -> bool:
        return self.result.by not in ("position", "mlp")

    def draw(self, width: int) -> Drawing:
        r = self.result
        yield from (title(self.heading()), caption(self.method()))
        layers, effects = [str(layer) for layer in range(len(r.effects))], r.effects
        if self.is_by_head:
            rows, columns = [f"layer {n}" for n in layers], list(map(str, range(effects.shape[1])))
        elif r.by == "mlp":
            rows, columns, effects = ["MLP"], layers, effects.T
        else:
            shown = self.shown_positions()
            rows, columns, effects = [self.token(i) for i in shown], layers, effects.T[shown]
        most = max(float(np.abs(effects).max()), 1e-9)
        across = max((width - 18) // 5, 1)
        for start in range(0, len(columns), across):
            part = effects[:, start : start + across]

            def cell(row: int, column: int, part: Array = part) -> tuple[str, float]:
                effect = float(part[row, column])
                return f"{round(100 * effect)}%", abs(effect) / most

            yield from ("", *grid(rows, columns[start : start + across], cell, width, 5))
        across_it = "Heads" if self.is_by_head else "Layers"
        yield caption(f"{across_it} across. A negative share pushes the other way.")
        if (strongest := self.strongest())[1]:
            yield from ("", table(*strongest))
        yield caption(self.limits())

    def heading(self) -> str:
        r = self.result
        clean = with_spread(r, r.clean, r.clean_spread, ".2f")
        corrupt = with_spread(r, r.corrupt, r.corrupt_spread, ".2f")
        return f"{quantity(r)}: {clean} clean, {corrupt} corrupt"

    def method(self) -> str:
        r, way = self.result, ""
        if r.to:
            more = f" and {len(r.to) - 12} more" * (len(r.to) > 12)
            way = f", but only along its direct way into {', '.join(r.to[:12])}{more}"
        return (
            f"The share of that gap which comes back when {_PATCHED[r.by]} is copied from the "
            f"clean run into the corrupt one{way}."
        )

    def limits(self) -> str:
        """What it can and cannot show."""
        r = self.result
        notes = SPREAD_NOTE * bool(r.pairs)
        if r.pairs and r.by == "position":
            notes += "The texts are lined up at their ends, and the tokens are the longest pair's. "
        if r.to:
            return (
                notes + "Path patching shows who informs those inputs directly, not through others."
            )
        return (
            notes + "Patching shows what is enough alone, and misses parts that only work together."
        )

    def strongest(self) -> Cells:
        r, effects = self.result, self.result.effects
        rows = []
        for cell in largest(np.abs(effects).ravel(), _STRONGEST).tolist():
            layer, place = at = divmod(cell, effects.shape[1])
            if r.by == "position":
                name = f"layer {layer}, token {self.token(place).strip()}"
            else:
                name = {"mlp": f"mlp{layer}", "head": f"{layer}.{place}"}.get(
                    r.by, f"{layer}.{place}.{r.by}"
                )
            if effects[at]:
                rows.append([name, with_spread(r, effects[at], r.spread[at], "+.1%")])
        return ("strongest", ">share"), rows

    def shown_positions(self) -> list[int]:
        return sorted(largest(np.abs(self.result.effects).max(axis=0), _TOKENS).tolist())

    def token(self, position: int) -> str:
        clean, corrupt = self.result.clean_tokens[position], self.result.corrupt_tokens[position]
        return f"{position:>2} {token_text(clean)}" + (
            "" if clean == corrupt else f"/{token_text(corrupt)}"
        )
