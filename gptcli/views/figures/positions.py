"""Position vectors: as waves, as a table, and how alike they are."""

import numpy as np

from gptcli.analysis.positions import PositionCode
from gptcli.views.chart import Chart, Series
from gptcli.views.figures.captions import some_of
from gptcli.views.positions import SHIFTS_NOTE, STORIES, PositionsView
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.shading import Scale, typical_size
from gptcli.views.svg.table import Table

_WAVE_POSITIONS, _COMPARED = 128, 1024


def positions(view: PositionsView) -> Figure:
    code = view.result
    count = len(code.encoding)
    size = typical_size(code.encoding) if code.kind == "learned" else 1.0
    table = HeatMap(
        code.encoding, Side("position"), Side("dimension"), Scale("value", size, True), tallest=260
    )
    alike = HeatMap(
        code.similarity(np.arange(min(count, _COMPARED))),
        Side("position"),
        Side("position"),
        Scale("cosine", signed=True),
        square=True,
        tallest=260,
    )
    sections = [
        _waves(code),
        Section(table, "Each position's vector", half=True),
        Section(alike, "How alike two positions are", some_of(_COMPARED, count, "positions"), True),
    ]
    if code.shifts:
        heading = "RoPE sees only distance: q·k for one q and one k, moved along together"
        sections.append(Section(Table(*view.shifts()), heading, SHIFTS_NOTE))
    return Figure(view.heading(), code.origin, sections, STORIES[code.kind])


def _waves(code: PositionCode) -> Section:
    """A few dimensions along the positions."""
    if code.kind == "learned":
        values = code.encoding
        # The first position's vector is often an outlier, and would choose for all the others.
        chosen = sorted(np.argsort(-values[len(values) > 1 :].std(axis=0))[:3].tolist())
        heading = "The dimensions that vary most"
    else:
        values = code.encoding[:_WAVE_POSITIONS]
        pairs, sine = values.shape[1] // 2, int(code.kind == "rope")
        chosen = sorted({2 * (pairs * share // 16) + sine for share in (1, 3, 5, 8)})
        heading = "Each dimension is a wave, slower than those before it"
    series = [Series(f"dimension {d}", list(enumerate(values[:, d].tolist()))) for d in chosen]
    note = some_of(len(values), len(code.encoding), "positions")
    return Section(Plot(Chart("", "position", "value", series), 150), heading, note)
