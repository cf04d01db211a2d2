"""Position vectors: as waves, as a table, and how alike they are."""

import numpy as np

from gptcli.views.figures.captions import some_of
from gptcli.views.positions import SHIFTS_NOTE, STORIES, PositionsView
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.heat_map import HeatMap, Side
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.shading import Scale, typical_scale
from gptcli.views.svg.table import Table

_COMPARED = 1024


def positions(view: PositionsView) -> Figure:
    code = view.result
    count = len(code.encoding)
    scale = typical_scale(code.encoding) if code.kind == "learned" else Scale("value", signed=True)
    table = HeatMap(code.encoding, Side("position"), Side("dimension"), scale, tallest=230)
    alike = HeatMap(
        code.similarity(np.arange(min(count, _COMPARED))),
        Side("position"),
        Side("position"),
        Scale("cosine", signed=True),
        square=True,
        tallest=230,
    )
    sections = [
        Section(Plot(waves := view.waves(), 130), waves.title),
        Section(table, "Each position's vector", half=True),
        Section(alike, "How alike two positions are", some_of(_COMPARED, count, "positions"), True),
    ]
    if code.shifts:
        heading = "RoPE sees only distance: q·k for one q and one k, moved along together"
        sections.append(Section(Table(*view.shifts()), heading, SHIFTS_NOTE))
    return Figure(view.heading(), code.origin, sections, STORIES[code.kind])
