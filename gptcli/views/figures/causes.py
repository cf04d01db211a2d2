"""What caused a prediction: attribution, and activation patching."""

from gptcli.views.attribution import PARTS_NOTE, AttributionView
from gptcli.views.causes import Experiment
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import some_of, whole_percent
from gptcli.views.patching import PatchingView
from gptcli.views.style import quoted
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.shading import signed_scale
from gptcli.views.svg.table import Table


def pairs_named(result: Experiment) -> dict[str, str]:
    """For the caption, in place of the texts."""
    return {"Pairs": result.pairs.source} if result.pairs else {}


def attribution(view: AttributionView) -> Figure:
    result, parts, shares = view.result, view.parts(), view.token_shares()
    target, spell = quoted(result.target) if result.target else "the target", "{:+.2f}".format
    against = f"against {target}" if result.versus is None else f"for {quoted(result.versus)}"
    signs = f"for {target}", against
    spreads = view.spreads()
    ranges = [(x - spreads.get(name, 0), x + spreads.get(name, 0)) for name, x in parts.items()]
    by_part = Bars(
        list(parts),
        {"": list(parts.values())},
        "share of the logit",
        spell,
        signs=signs,
        ranges=ranges if result.pairs else (),
        range_name="standard deviation over the pairs",
    )
    by_token = Bars(
        [f"{i} {token_text(result.tokens[i].token)}" for i in shares],
        {"": list(shares.values())},
        "share",
        spell,
        signs=signs,
        ranges=[(result.tokens[i].low or 0, result.tokens[i].high or 0) for i in shares],
        range_name="range over the random tokens",
    )
    note = " ".join([PARTS_NOTE, *view.findings()])
    sections = [Section(by_part, "Which parts wrote it", note, half=True)]
    if shares:
        notes = " ".join(view.token_notes())
        sections.append(Section(by_token, view.token_heading(), notes, half=True))
    return Figure(view.heading(), result.origin, sections, inputs=pairs_named(result))


def patching(view: PatchingView) -> Figure:
    result, effects = view.result, view.result.effects
    scale, note = signed_scale("share of the gap that comes back", effects, percent=True), ""
    if view.is_by_head:
        grid = HeatMap(effects, Side("layer"), Side("head"), scale, whole_percent)
    elif result.by == "mlp":
        grid = HeatMap(effects.T, Side("", ["MLP"]), Side("layer"), scale, whole_percent)
    else:
        shown = view.shown_positions()
        tokens = Side("token (clean/corrupt)", [view.token(i) for i in shown])
        grid = HeatMap(effects.T[shown], tokens, Side("layer"), scale, whole_percent)
        note = some_of(len(shown), effects.shape[1], "tokens", "strongest")
    sections = [Section(grid, note=note + view.method()), Section(Table(*view.strongest()))]
    return Figure(view.heading(), result.origin, sections, view.limits(), pairs_named(result))
