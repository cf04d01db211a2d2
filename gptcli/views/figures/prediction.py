"""The next token: at the end of the model, and at each layer."""

import numpy as np

from gptcli.views.chart import Chart, Series
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import some_of, whole_percent
from gptcli.views.lens import HOW_IT_READS, LensView
from gptcli.views.prediction import PredictionView, table_notes
from gptcli.views.style import percent, quoted
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.shading import Scale

_CANDIDATES = 100


def prediction(view: PredictionView) -> Figure:
    result = view.result
    series = {
        f"temperature {table.temperature:g}": [
            f"removed by {each.removed_by}" if each.removed_by else each.probability
            for each in table.candidates[:_CANDIDATES]
        ]
        for table in result.tables
    }
    labels = [token_text(each.token) for each in result.candidates[:_CANDIDATES]]
    bars = Bars(labels, series, "probability of being the next token", percent, percent=True)
    notes = " ".join(note.strip() for table in result.tables for note in table_notes(table))
    note = some_of(len(labels), len(result.candidates), "tokens") + notes
    return Figure("The next token", result.origin, [Section(bars)], note)


def lens(view: LensView) -> Figure:
    result, target = view.result, quoted(view.result.target)
    guesses = [layer.candidates for layer in result.layers]
    ranks = range(1, len(guesses[0]) + 1)
    likeliest = HeatMap(
        np.array([[guess.probability for guess in row] for row in guesses]),
        Side("layer", [str(layer.layer) for layer in result.layers]),
        Side("rank", list(map(str, ranks)), first=1),
        Scale("probability", percent=True),
        whole_percent,
        words=[[token_text(guess.token) for guess in row] for row in guesses],
        tallest=260,
    )
    rise = Series("", [(x.layer, x.target_probability) for x in result.layers], marked=True)
    climb = Series("", [(x.layer, x.target_rank) for x in result.layers], marked=True)
    settled = "" if result.settled is None else f"It comes first from layer {result.settled} on."
    chance = Chart("", "layer", "probability", [rise], frame=[(0, 0.0)])
    rank = Chart("", "layer", "rank (log scale)", [climb], frame=[(0, 1)])
    return Figure(
        f"What each layer would predict after {quoted(result.tokens[result.position])} "
        f"(position {result.position})",
        result.origin,
        [
            Section(likeliest),
            Section(Plot(chance, 120, percent=True), f"Probability of {target}", half=True),
            Section(Plot(rank, 120, log_y=True), f"Rank of {target}", settled, half=True),
        ],
        HOW_IT_READS,
    )
