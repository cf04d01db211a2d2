"""The next token: at the end of the model, and at each layer."""

import numpy as np

from gptcli.analysis.prediction import NextTokens
from gptcli.views.chart import Chart, Series
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import some_of, whole_percent
from gptcli.views.lens import LensView
from gptcli.views.prediction import EACH_ALONE, PredictionView, table_notes
from gptcli.views.style import percent, quoted
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.shading import Scale

_CANDIDATES, _MASKS = 100, 12


def prediction(view: PredictionView) -> Figure:
    result = view.result
    if not result.masks:
        bars, note = _candidates(result.tables, "the next token")
        return Figure("The next token", result.origin, [Section(bars)], note)
    shown, several = result.masks[:_MASKS], len(result.masks) > 1
    sections = [
        Section(bars, view.heading(gap), note, half=several)
        for gap in shown
        for bars, note in [_candidates(gap.tables, "the masked token")]
    ]
    note = some_of(len(shown), len(result.masks), "masks") + EACH_ALONE * several
    return Figure(f"The masked token{'s' * several}", result.origin, sections, note)


def _candidates(tables: list[NextTokens], what: str) -> tuple[Bars, str]:
    candidates = tables[0].candidates
    series = {
        f"temperature {table.temperature:g}": [
            f"removed by {each.removed_by}" if each.removed_by else each.probability
            for each in table.candidates[:_CANDIDATES]
        ]
        for table in tables
    }
    labels = [token_text(each.token) for each in candidates[:_CANDIDATES]]
    bars = Bars(labels, series, f"probability of being {what}", percent, percent=True)
    notes = " ".join(note.strip() for table in tables for note in table_notes(table))
    return bars, some_of(len(labels), len(candidates), "tokens") + notes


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
        view.heading(),
        result.origin,
        [
            Section(likeliest),
            Section(Plot(chance, 120, percent=True), f"Probability of {target}", half=True),
            Section(Plot(rank, 120, log_y=True), f"Rank of {target}", settled, half=True),
        ],
        view.method(),
    )
