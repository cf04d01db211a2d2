"""What caused a prediction: attribution, and activation patching."""

import numpy as np

from gptcli.arrays import largest
from gptcli.views.causes import AttributionView, PatchingView
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import some_of, whole_percent
from gptcli.views.style import quoted
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.shading import signed_scale

_TOKENS = 20


def attribution(view: AttributionView) -> Figure:
    result = view.result
    rival = (
        f"against {quoted(result.target)}"
        if result.versus is None
        else f"for {quoted(result.versus)}"
    )
    signs = f"for {quoted(result.target)}", rival

    def bars(labels: list[str], shares: list[float]) -> Bars:
        return Bars(labels, {"": shares}, "share of the logit", "{:+.2f}".format, signs=signs)

    parts = dict(view.parts())
    shares = np.array([each.attribution for each in result.tokens])
    shown = sorted(largest(np.abs(shares), _TOKENS).tolist())
    tokens = [f"{i} {token_text(result.tokens[i].token)}" for i in shown]
    return Figure(
        view.heading(),
        result.origin,
        [
            Section(
                bars(list(parts), list(parts.values())),
                "Which parts wrote it",
                "These sum to it. Each is what that part adds to the last token's stream.",
                half=True,
            ),
            Section(
                bars(tokens, shares[shown].tolist()),
                "Which input tokens caused it",
                some_of(len(shown), len(shares), "tokens", "strongest") + view.token_method(),
                half=True,
            ),
        ],
    )


def patching(view: PatchingView) -> Figure:
    result, effects = view.result, view.result.effects
    scale, note = signed_scale("share of the gap that comes back", effects, percent=True), ""
    if result.by == "head":
        grid = HeatMap(effects, Side("layer"), Side("head"), scale, whole_percent)
    else:
        shown = sorted(largest(np.abs(effects).max(axis=0), _TOKENS).tolist())
        tokens = Side("token (clean/corrupt)", [view.token(i) for i in shown])
        grid = HeatMap(effects.T[shown], tokens, Side("layer"), scale, whole_percent)
        note = some_of(len(shown), effects.shape[1], "tokens", "strongest")
    return Figure(view.heading(), result.origin, [Section(grid)], note + view.method())
