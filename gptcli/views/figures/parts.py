"""What one head, one neuron or one layer holds."""

import numpy as np

from gptcli.analysis.neuron import Example
from gptcli.views import neuron as neurons
from gptcli.views import probe as probes
from gptcli.views.figures.captions import whole_percent
from gptcli.views.head_circuits import HeadCircuitsView
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.chips import Chips
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.shading import Scale
from gptcli.views.svg.table import Table


def head_circuits(view: HeadCircuitsView) -> Figure:
    result = view.result
    sections = [Section(Table(*cells), heading) for heading, cells in view.tables()]
    if others := [*result.earlier, *result.later]:
        layers = max(result.layer, *(x.layer for x in others)) + 1
        above_chance = np.zeros((3, layers, max(x.head for x in others) + 1))
        for x in others:
            above_chance[:, x.layer, x.head] = np.array([x.q, x.k, x.v]) - result.chance_composition
        scale = Scale("composition, above chance", max(float(above_chance.max()), 0.01))
        sections += [
            Section(
                HeatMap(grid, Side("layer"), Side("head"), scale, tallest=200),
                f"Through the later head's {way}",
                half=True,
            )
            for way, grid in zip(("queries", "keys", "values"), above_chance, strict=True)
        ]
    inputs = {"Words": " ".join(result.words)}
    return Figure(view.heading(), result.origin, sections, view.limits(), inputs=inputs)


class _Unexplained(Scale):
    """For rows of chips that share one legend."""

    def draw(self, width: float, as_pixels: bool = False) -> Canvas:
        return Canvas()


def neuron(view: neurons.NeuronView) -> Figure:
    result, scale = view.result, Scale("activation", view.peak(), signed=True)

    def chips(example: Example) -> Chips:
        shades = _Unexplained(**vars(scale))
        return Chips(example.tokens, values=example.activations, scale=shades, size=12)

    sections = [
        Section(
            Table(
                (">peak", ">line", "passage"),
                [[f"{x.activation:.2f}", view.place(x), chips(x)] for x in examples],
            ),
            heading,
        )
        for heading, examples in view.groups()
    ]
    sections += [Section(scale, note=view.spread()), Section(Table(*view.tokens()), "Tokens")]
    inputs = {"Corpus": result.source}
    changes = ["each line read alone"] * bool(result.origin.options.get("lines"))
    return Figure(view.heading(), result.origin, sections, neurons.LIMITS, inputs, changes)


def probe(view: probes.ProbeView) -> Figure:
    result, stages = view.result, view.stages()
    bars = Bars(
        [probes.layer_name(x) if x.layer is None else f"layer {x.layer}" for x in stages],
        {
            "the labels": [x.accuracy for x in stages],
            "shuffled labels": [x.control for x in stages],
        },
        "accuracy on held-out records",
        whole_percent,
        percent=True,
        reach=1,
    )
    margin = max(max(x.high - x.accuracy, x.accuracy - x.low) for x in stages)
    note = f"{view.method()} Each accuracy is within {100 * margin:.0f} points, at 95%."
    inputs = {"Records": f"{result.source}, {view.counts()}"}
    sections = [Section(bars, note=note)]
    return Figure(view.heading(), result.origin, sections, probes.LIMITS, inputs=inputs)
