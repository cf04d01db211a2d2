"""A circuit as a graph, from the embedding at the bottom to the logits at the top."""

from itertools import groupby

from gptcli.analysis.circuit import Edge
from gptcli.views.causes import with_spread
from gptcli.views.circuit import METHOD, CircuitView, depth_of, node_of
from gptcli.views.figures.causes import pairs_named
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.network import Link, Network
from gptcli.views.svg.table import Table
from gptcli.views.svg.theme import BLUE, GREEN, ORANGE, QUIET

_DRAWN, _LISTED = 80, 300
_INTO = {"q": "into a query", "k": "into a key", "v": "into a value"}
_PLAIN = "into an MLP or the logits"
_KINDS = {
    _INTO["q"]: (BLUE, -1.0),
    _INTO["k"]: (GREEN, 0.0),
    _INTO["v"]: (ORANGE, 1.0),
    _PLAIN: (QUIET, 0.0),
}


def circuit(view: CircuitView) -> Figure:
    result = view.result
    sections = [Section(Table(*view.runs()), note=view.measured())]
    if result.edges:
        note = "A thicker line is a larger score. Point at a node to see its edges alone."
        sections.append(Section(_network(view), "The graph", view.some(_DRAWN) + note))
        rows = [
            [name, ", ".join(f"{edge.from_} ({edge.score:{view.form}})" for edge in edges)]
            for name, edges in view.inputs(_LISTED).items()
        ]
        table = Table(("input", "reads"), rows)
        sections.append(Section(table, "Who reads from whom", view.some(_LISTED)))
    return Figure(view.heading(), result.origin, sections, METHOD, pairs_named(result))


def _network(view: CircuitView) -> Network:
    def link(edge: Edge) -> Link:
        score = with_spread(view.result, edge.score, edge.spread, view.form)
        kind, label = _INTO.get(edge.to[-1], _PLAIN), f"{edge.from_} → {edge.to}: {score}"
        return Link(edge.from_, node_of(edge.to), kind, edge.score, label)

    links = list(map(link, view.result.edges[:_DRAWN]))
    nodes = dict.fromkeys(node for each in links for node in (each.start, each.end))
    downwards = sorted(nodes, key=depth_of, reverse=True)
    rows = [list(row) for _, row in groupby(downwards, depth_of)]
    others = frozenset(node for node in nodes if "." not in node)
    return Network(
        rows, links, _KINDS, "against the target", others, frozenset({"embed", "logits"})
    )
