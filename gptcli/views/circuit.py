"""A circuit: how much of the behaviour it keeps, and who reads from whom."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gptcli.analysis.circuit import Circuit, Edge
from gptcli.views.causes import SPREAD_NOTE, quantity, with_spread
from gptcli.views.style import BLUE, GREY, ORANGE, caption, counted, signed_bar, table, title
from gptcli.views.view import Cells, Drawing, Row, View, fields_of

_STRONGEST, _LISTED = 10, 60
METHOD = (
    "Scores are estimates from gradients; the circuit's own run is exact. It shows how far these "
    "edges are enough, not that they are the only way, and it misses what the clean and corrupt "
    "texts have in common."
)


def node_of(name: str) -> str:
    """ "9.9.q" → "9.9"."""
    return name[:-2] if name.endswith((".q", ".k", ".v")) else name


def depth_of(node: str) -> float:
    """Its place in the forward pass. An MLP stands above its layer's heads."""
    if node in ("embed", "logits"):
        return -1 if node == "embed" else float("inf")
    return int(node[3:]) + 0.5 if node.startswith("mlp") else int(node.split(".")[0])


@dataclass
class CircuitView(View):
    result: Circuit

    def data(self) -> Mapping[str, Any]:
        edges = (dict(zip(self.header(), row, strict=True)) for row in self.rows())
        return fields_of(self.result) | {"edges": edges, "faithfulness": self.result.faithfulness}

    def header(self) -> Sequence[str]:
        return "from", "to", "score", "spread"

    def rows(self) -> Iterable[Row]:
        return ((edge.from_, edge.to, edge.score, edge.spread) for edge in self.result.edges)

    def draw(self, width: int) -> Drawing:
        r, strongest = self.result, self.result.edges[:_STRONGEST]
        yield from (title(self.heading()), caption(self.measured()), "", table(*self.runs()), "")
        if strongest:
            most = abs(strongest[0].score) or 1
            yield table(
                (">from", "", "to", ">score", ""),
                (
                    [
                        edge.from_,
                        "→",
                        edge.to,
                        with_spread(r, edge.score, edge.spread, self.form),
                        signed_bar(edge.score / most, width - 44),
                    ]
                    for edge in strongest
                ),
            )
            yield from ("", title("Who reads from whom, from the answer back to the text"))
            yield table(("node", "", "reads"), self._readers())
            yield caption(self.some(_LISTED) + "A negative edge works against the target.")
        yield caption(METHOD)

    @property
    def form(self) -> str:
        """Of a score, with decimals enough for edges far weaker than the strongest."""
        most = abs(self.result.edges[0].score)
        return f"+.{2 + (most < 2) + (most < 0.2)}f"

    def heading(self) -> str:
        r = self.result
        return (
            f"{len(r.edges):,} of {counted(r.total_edges, 'edge')} alone bring back "
            f"{round(100 * r.faithfulness)}% of the gap"
        )

    def measured(self) -> str:
        return f"{quantity(self.result)}. " + SPREAD_NOTE * bool(self.result.pairs)

    def runs(self) -> Cells:
        r = self.result
        runs = [
            ("none: the corrupt run", r.corrupt, r.corrupt_spread),
            *((f"the strongest {size.edges:,}", size.circuit, size.spread) for size in r.sizes),
            ("all: the clean run", r.clean, r.clean_spread),
        ]
        return ("edges kept clean", ">logits", ">of the gap"), [
            [name, with_spread(r, value, spread, ".2f"), f"{round(100 * r.share_of_gap(value))}%"]
            for name, value, spread in runs
        ]

    def inputs(self, most: int) -> dict[str, list[Edge]]:
        """That many of the strongest edges by the input they lead to, the last layer first."""
        into: dict[str, list[Edge]] = {}
        for edge in self.result.edges[:most]:
            into.setdefault(edge.to, []).append(edge)

        def place(name: str) -> tuple[float, int, str, int]:
            node = node_of(name)
            return -depth_of(node), len(node), node, "qkv".find(name[-1])

        return {name: into[name] for name in sorted(into, key=place)}

    def some(self, shown: int) -> str:
        if (count := len(self.result.edges)) <= shown:
            return ""
        return f"These are the strongest {shown} of its {count:,} edges; .csv and .json have all. "

    def _readers(self) -> Iterable[list[str | Text]]:
        last = ""
        for name, edges in self.inputs(_LISTED).items():
            node = node_of(name)
            sources = (
                Text.assemble(
                    (edge.from_, BLUE if edge.score >= 0 else ORANGE),
                    (f"({edge.score:{self.form}})", GREY),
                )
                for edge in edges
            )
            yield [node * (node != last), f"{name[len(node) + 1 :]:1} ←", Text(" ").join(sources)]
            last = node
