"""Heads, ranked: by known behaviours, and by how much one word looks at another."""

import numpy as np

from gptcli.analysis.heads import BEHAVIOURS
from gptcli.views.figures.captions import whole_percent
from gptcli.views.head_history import LIMITS, HeadHistoryView
from gptcli.views.head_search import HeadSearchView
from gptcli.views.heads import MEANINGS, HeadsView
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.shading import Scale

_STRONGEST = 10
_SHARE = Scale("share of attention", percent=True)


def head_scores(view: HeadsView) -> Figure:
    result = view.result
    layers, sections = result.heads[-1].layer + 1, []
    for behaviour, meaning in zip(BEHAVIOURS, MEANINGS, strict=True):
        scores = np.array([getattr(head, behaviour) for head in result.heads]).reshape(layers, -1)
        grid = HeatMap(scores, Side("layer"), Side("head"), _SHARE, whole_percent, tallest=192)
        best = result.heads[int(scores.argmax())]
        name = behaviour.replace("_", " ").capitalize()
        heading = f"{name}: {meaning} (most: {best.layer}.{best.head})"
        sections.append(Section(grid, heading, half=True))
    note = ""
    if result.first_loss is not None and result.repeat_loss is not None:
        note = (
            f"The loss is {result.first_loss:.2f} on the random tokens and "
            f"{result.repeat_loss:.2f} on their repetition. Any drop is copying."
        )
    text = f"{result.length} random tokens, followed by the same {result.length} again"
    title = f"What the {len(result.heads)} heads do"
    return Figure(title, result.origin, sections, note, inputs={"Text": text})


def head_history(view: HeadHistoryView) -> Figure:
    induction, *others = view.behaviours()
    sections = [
        Section(
            Plot(view.chart(induction), 220, percent=True), view.chart(induction).title, half=True
        ),
        *(Section(Plot(chart, 220), chart.title, half=True) for chart in view.loss_charts()),
        *(
            Section(Plot(chart, 160, percent=True), chart.title, half=True)
            for chart in map(view.chart, others)
        ),
    ]
    text = {"Text": view.text()}
    return Figure(view.heading(), view.result.origin, sections, LIMITS, inputs=text)


def head_search(view: HeadSearchView) -> Figure:
    result, best = view.result, view.result.heads[:_STRONGEST]
    in_order = sorted(result.heads, key=lambda each: (each.layer, each.head))
    weights = np.array([each.weight for each in in_order]).reshape(in_order[-1].layer + 1, -1)
    bars = Bars(
        [*(f"head {each.layer}.{each.head}" for each in best), "evenly"],
        {"": [*(each.weight for each in best), result.even]},
        _SHARE.name,
        whole_percent,
        percent=True,
        marked={len(best): "attention that is spread evenly"},
        reach=1,
    )
    grid = HeatMap(weights, Side("layer"), Side("head"), _SHARE, whole_percent)
    sections = [Section(bars, "The strongest", half=True), Section(grid, "Every head", half=True)]
    return Figure(view.heading(), result.origin, sections, view.measure())
