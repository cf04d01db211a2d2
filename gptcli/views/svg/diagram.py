"""Cards joined by wires. The flow runs across a wide figure, and down a narrow one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.theme import INK, PAPER, QUIET, Colour

Point = tuple[float, float]
_LEAST_STEP, _RADIUS = 72, 11


@dataclass(frozen=True)
class Node:
    name: str
    step: int  # along the flow
    lane: int  # across it
    label: str = ""  # without one, it is a plus sign
    shape: str = ""


@dataclass(frozen=True)
class Wire:
    start: str
    end: str
    main: bool = False
    dashed: bool = False  # something is left out along it


@dataclass(frozen=True)
class Region:
    label: str
    colour: Colour
    steps: range
    lanes: range
    label_at: tuple[int, int]  # a step and a lane that no node takes


@dataclass(frozen=True)
class Diagram:
    nodes: Sequence[Node]
    wires: Sequence[Wire]
    regions: Sequence[Region]
    picture: Callable[[str, float, float], Canvas]  # of a node, given its name, width and height

    def draw(self, width: float) -> Canvas:
        steps, lanes = (max(getattr(n, axis) for n in self.nodes) + 1 for axis in ("step", "lane"))
        if width >= _LEAST_STEP * steps:
            grid = _Grid(min(width / steps, 96), 80, 15, 11, runs_down=False)
        else:
            grid = _Grid(86, min(width / lanes, 96), 16, 14, runs_down=True)
        canvas = Canvas(grid.point(steps * grid.step, lanes * grid.lane)[1])
        for region in self.regions:
            _draw_region(canvas, grid, region)
        nodes = {node.name: node for node in self.nodes}
        for wire in self.wires:
            _draw_wire(canvas, grid, nodes[wire.start], nodes[wire.end], wire)
        for node in self.nodes:
            x, y = grid.point(*grid.centre(node.step, node.lane))
            if node.label:
                wide, tall = grid.point(*(2 * half for half in grid.half_size(node)))
                card = self._card(node, wide, tall)
                canvas.place(card, x - wide / 2, y - tall / 2, data_stage=node.name)
            else:
                canvas.add(
                    "circle", cx=x, cy=y, r=_RADIUS, fill=PAPER, stroke=INK, stroke_width=1.5
                )
                canvas.add("path", d=f"M{x - 6:.1f} {y:.1f}h12m-6-6v12", stroke=INK, stroke_width=2)
        return canvas

    def _card(self, node: Node, wide: float, tall: float) -> Canvas:
        card = Canvas(tall)
        card.rect(0, 0, wide, tall, PAPER, rx=6, stroke=QUIET, class_="card")
        card.text(wide / 2, 11, node.label, size=12, anchor="middle", bold=True)
        size = {"data_width": wide - 10, "data_height": tall - 37}
        card.place(self.picture(node.name, *size.values()), 5, 20, class_="picture", **size)
        card.text(wide / 2, tall - 9, node.shape, QUIET, size=12, anchor="middle")
        return card


@dataclass(frozen=True)
class _Grid:
    """Places are (along, across) the flow, until `point` turns them into (x, y)."""

    step: float
    lane: float
    step_gap: float
    lane_gap: float
    runs_down: bool

    def point(self, along: float, across: float) -> Point:
        return (across, along) if self.runs_down else (along, across)

    def centre(self, step: int, lane: int) -> Point:
        return (step + 0.5) * self.step, (lane + 0.5) * self.lane

    def half_size(self, node: Node) -> Point:
        if not node.label:
            return _RADIUS, _RADIUS
        return (self.step - self.step_gap) / 2, (self.lane - self.lane_gap) / 2


def _draw_region(canvas: Canvas, grid: _Grid, region: Region) -> None:
    x, y = grid.point(region.steps.start * grid.step + 2, region.lanes.start * grid.lane + 1)
    wide, tall = grid.point(len(region.steps) * grid.step - 4, len(region.lanes) * grid.lane - 2)
    canvas.rect(x, y, wide, tall, region.colour, rx=9, fill_opacity=0.6)
    along, across = grid.centre(*region.label_at)
    on_main_wire = region.label_at[1] == 0
    x, y = grid.point(along, across - 16 * on_main_wire)
    turn = -90 if on_main_wire and grid.runs_down else 0
    canvas.text(x, y, region.label, anchor="middle", bold=True, turn=turn)


def _draw_wire(canvas: Canvas, grid: _Grid, start: Node, end: Node, wire: Wire) -> None:
    (a, b), (c, d) = grid.centre(start.step, start.lane), grid.centre(end.step, end.lane)
    (start_along, start_across), (end_along, end_across) = map(grid.half_size, (start, end))
    side = 1 if d > b else -1
    if start.step == end.step:
        route = [(a, b + side * start_across), (c, d - side * end_across)]
    elif start.lane != end.lane and end.step - start.step > 1:
        route = [(a + start_along, b), (c, b), (c, d - side * end_across)]
    else:
        turn = c - grid.step / 2 - 2
        route = [(a + start_along, b), (turn, b), (turn, d), (c - end_along, d)]
    points = [grid.point(*place) for place in route]
    ink, dashes = INK if wire.main else QUIET, "3 2" if wire.dashed else None
    (x0, y0), (x, y) = points[-2:]
    dx, dy = (x > x0) - (x < x0), (y > y0) - (y < y0)
    size = 6 if wire.main else 5
    base = x - size * dx, y - size * dy
    canvas.line(
        *points[:-1],
        base,
        stroke=ink,
        stroke_width=3 if wire.main else 1.5,
        stroke_dasharray=dashes,
    )
    corners = [(x, y), *((base[0] + s * dy, base[1] + s * dx) for s in (-size * 0.8, size * 0.8))]
    canvas.add("polygon", points=" ".join(f"{u:.1f},{v:.1f}" for u, v in corners), fill=ink)
