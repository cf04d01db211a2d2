"""The tokens or words that are nearest to a vector."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gptcli.analysis.neighbours import Neighbours
from gptcli.views.embedding import pieces_note
from gptcli.views.escaping import Token
from gptcli.views.style import (
    bar,
    short,
    table,
    title,
)
from gptcli.views.view import Drawing, Row, View, fields_of


@dataclass
class NeighboursView(View):
    result: Neighbours

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "token", "id", "similarity"

    def rows(self) -> Iterable[Row]:
        return ((Token(each.token), each.id, each.similarity) for each in self.result.neighbors)

    def draw(self, width: int) -> Drawing:
        yield from (title(f"Nearest to {self.result.query} in the embedding table"), "")
        yield table(
            ("token", ">id", ">cosine", ""),
            (
                [
                    short(each.token),
                    "" if each.id is None else str(each.id),
                    f"{each.similarity:.3f}",
                    bar(each.similarity, width - 40),
                ]
                for each in self.result.neighbors
            ),
        )
        yield from pieces_note(self.result.pieces)
