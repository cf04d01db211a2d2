"""What every view offers: a drawing, a table and data, all of one result.

Its figure, for SVG and HTML, is in figures/, which only those formats import.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from rich.console import RenderableType

from gptcli.views.escaping import Token, token_text, visible
lazy from gptcli.arrays import Array

type Row = Sequence[object]
type Cells = tuple[Sequence[str], Sequence[Sequence[str]]]  # a header, and rows to be read
type Drawing = Iterator[RenderableType]


class View(ABC):
    @abstractmethod
    def data(self) -> Mapping[str, Any]:
        """For JSON. It may hold dataclasses and arrays."""

    @abstractmethod
    def draw(self, width: int) -> Drawing:
        """For a terminal of this width."""

    @abstractmethod
    def header(self) -> Sequence[str]:
        """The names of the columns of `rows`."""

    @abstractmethod
    def rows(self) -> Iterable[Row]:
        """For CSV, and for a pipe."""

    def plain(self) -> Iterable[str]:
        """Lines for a pipe: the rows, with tabs between the cells."""
        return map(plain_row, self.rows())

    def array(self) -> Array | None:
        """For .npy, where the result is one array."""
        return None


def plain_row(row: Row) -> str:
    return "\t".join([f"{x:.6g}" if isinstance(x, float) else _plain_cell(x) for x in row])


def _plain_cell(cell: object) -> str:
    if isinstance(cell, Token):
        return token_text(cell)
    return "-" if cell is None else visible(str(cell))


def fields_of(result: Any) -> dict[str, Any]:
    """A dataclass as a dict, without the deep copy that `asdict` makes."""
    return {spec.name: getattr(result, spec.name) for spec in fields(result)}
