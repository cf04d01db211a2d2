"""Nodes in rows, and weighted links that run upwards between them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.arrays import Array
from gptcli.views.svg.axes import legend
from gptcli.views.svg.canvas import Canvas, as_text, element
from gptcli.views.svg.lettering import SMALL, text_width
from gptcli.views.svg.theme import DASHES, INK, PAPER, QUIET, WASH, Colour, Mark

Point = tuple[float, float]

_STEP, _TALL, _GAP, _THICKEST, _SWEEPS = 54, 22, 10, 7, 5
_LENGTH_COST = 0.8  # of a link that spans the whole width; passing behind a node costs 1
_STROKE = "M-7-1.5h14v3h-14z"


@dataclass(frozen=True)
class Link:
    start: str
    end: str
    kind: str  # it sets the colour, and where the link enters its node
    weight: float
    label: str  # shown under the pointer


@dataclass(frozen=True)
class Network:
    rows: Sequence[Sequence[str]]  # of nodes, from the top down
    links: Sequence[Link]  # strongest first
    kinds: Mapping[str, tuple[Colour, float]]  # each one's colour and place, from -1 to 1
    negative: str  # what a dashed link means
    square: frozenset[str] = frozenset()  # nodes of another sort
    centred: frozenset[str] = frozenset()  # each is alone in its row

    def draw(self, width: float) -> Canvas:
        wide = max(text_width(node, SMALL) for row in self.rows for node in row) + 16
        rows = self._wrapped(max(int(width // (wide + _GAP)), 1))
        places = self._places(rows, width, wide)
        numbers = {node: number for number, node in enumerate(places)}
        plot, most = Canvas(_STEP * (len(rows) - 1) + _TALL + 2), abs(self.links[0].weight) or 1
        for link in reversed(self.links):
            strength, (colour, port) = math.sqrt(abs(link.weight) / most), self.kinds[link.kind]
            (x0, y0), (x1, y1) = places[link.start], places[link.end]
            start, end = (x0, y0 - _TALL / 2), (x1 + port * (wide / 2 - 11), y1 + _TALL / 2)
            plot.add(
                "path",
                element("title", as_text(link.label)),
                d="M{:.1f} {:.1f}C{:.1f} {:.1f} {:.1f} {:.1f} {:.1f} {:.1f}".format(
                    *_curve(start, end).ravel()
                ),
                fill="none",
                stroke=colour,
                stroke_width=max(_THICKEST * strength, 0.8),
                stroke_opacity=min(0.25 + 1.2 * strength, 0.9),
                stroke_dasharray="7 4" if link.weight < 0 else None,
                class_=f"link at-{numbers[link.start]} at-{numbers[link.end]}",
            )
        for node, (x, y) in places.items():
            card, is_square = Canvas(), node in self.square
            corner, fill = (3, WASH) if is_square else (_TALL / 2, PAPER)
            card.rect(-wide / 2, -_TALL / 2, wide, _TALL, fill, rx=corner, stroke=INK)
            card.text(0, 0, node, size=SMALL, anchor="middle", bold=not is_square)
            plot.place(card, x, y, class_=f"node-{numbers[node]}")
        dimmed = (f"g:has(> .node-{n}:hover) > .link:not(.at-{n})" for n in numbers.values())
        plot.add("style", as_text(", ".join(dimmed) + " { opacity: 0.07 }"))

        used = {link.kind for link in self.links}
        keys = [(kind, Mark(ink, _STROKE)) for kind, (ink, _) in self.kinds.items() if kind in used]
        canvas = legend([*keys, (self.negative, Mark(QUIET, DASHES.outline))], width)
        canvas.append(plot, 10)
        return canvas

    def _wrapped(self, across: int) -> list[Sequence[str]]:
        return [row[at : at + across] for row in self.rows for at in range(0, len(row), across)]

    def _places(self, rows: Sequence[Sequence[str]], width: float, wide: float) -> dict[str, Point]:
        """Each node in turn moves along its row to where strong links are short and unhidden.

        A link that passes behind a node would seem to end there.
        """
        nodes = [node for row in rows for node in row]
        ys = np.array([_TALL / 2 + 1 + _STEP * n for n, row in enumerate(rows) for _ in row])
        xs = np.array([width * (n + 0.5) / len(row) for row in rows for n in range(len(row))])
        starts, ends = np.array([[nodes.index(x.start), nodes.index(x.end)] for x in self.links]).T
        ports = np.array([self.kinds[link.kind][1] for link in self.links]) * (wide / 2 - 11)
        weights = np.sqrt([abs(link.weight) + 1e-12 for link in self.links])
        is_between = (ys[ends, None] < ys) & (ys < ys[starts, None])  # [link, node]
        shares = np.stack([_crossings(ys[a], ys[b], ys) for a, b in zip(starts, ends, strict=True)])

        def costs(layouts: Array, node: int) -> Array:
            """[layout, node] → [layout]. Only what depends on this node's place is counted."""
            own = (starts == node) | (ends == node)
            link, other = (is_between & (own[:, None] | (np.arange(len(ys)) == node))).nonzero()
            start, run = layouts[:, starts], layouts[:, ends] + ports - layouts[:, starts]
            passing = start[:, link, None] + run[:, link, None] * shares[link, other]
            apart = passing - layouts[:, other, None]  # at that node's bottom and top
            is_behind = (apart.min(axis=2) < wide / 2 + 8) & (apart.max(axis=2) > -wide / 2 - 8)
            length = np.square(run[:, own] / width) @ weights[own]
            total: Array = is_behind @ weights[link] + _LENGTH_COST * length
            return total

        slots = np.linspace(wide / 2 + 1, width - wide / 2 - 1, 48)
        for node in [*range(len(nodes))] * _SWEEPS:
            if nodes[node] not in self.centred:
                beside = xs[(ys == ys[node]) & (np.arange(len(ys)) != node)]
                free = slots[(np.abs(slots[:, None] - beside) >= wide + _GAP).all(axis=1)]
                layouts = np.tile(xs, (len(free) + 1, 1))
                layouts[1:, node] = free
                xs = layouts[costs(layouts, node).argmin()]
        return dict(zip(nodes, zip(xs.tolist(), ys.tolist(), strict=True), strict=True))


def _curve(start: Point, end: Point) -> Array:
    """The four points of a Bézier curve that leaves and arrives upwards."""
    (x0, y0), (x1, y1) = start, end
    bend = min((y0 - y1) / 2, _STEP)
    return np.array([start, (x0, y0 - bend), (x1, y1 + bend), end])


def _crossings(start: float, end: float, heights: Array) -> Array:
    """[node, 2]: the share of its way across that a link has gone at each one's bottom and top."""
    t = np.linspace(1, 0, 40)[:, None]
    basis = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    across, down = (basis @ _curve((0, start - _TALL / 2), (1, end + _TALL / 2))).T
    shares: Array = np.interp(heights[:, None] + [_TALL / 2 + 3, -_TALL / 2 - 3], down, across)
    return shares
