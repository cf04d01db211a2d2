"""What a search found: lines, or passages with their places."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.padding import Padding
from rich.text import Text

from gptcli.analysis.embedding import Search
from gptcli.analysis.search import FileSearch, Passage
from gptcli.text.lines import excerpt
from gptcli.views.escaping import visible
from gptcli.views.style import (
    BLUE,
    bar,
    caption,
    counted,
    table,
    title,
)
from gptcli.views.view import Drawing, Row, View, fields_of


def place(match: Passage) -> str:
    """As editors and terminals open it."""
    return f"{match.file}:{match.line}"


def flowing(match: Passage) -> str:
    """Without the file's own line ends, so that it can be wrapped to any width."""
    return " ".join(match.text.split())


@dataclass
class SearchView(View):
    result: Search

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "similarity", "text"

    def rows(self) -> Iterable[Row]:
        return ((match.similarity, match.text) for match in self.result.matches)

    def draw(self, width: int) -> Drawing:
        r = self.result
        yield from (
            title(f"Closest in meaning to “{excerpt(r.query)}”, of {counted(r.searched, 'line')}"),
            "",
        )
        yield table(
            (">cosine", "", "line"),
            (
                [f"{m.similarity:.3f}", bar(m.similarity, 8), excerpt(m.text, 300)]
                for m in r.matches
            ),
        )


@dataclass
class FileSearchView(View):
    result: FileSearch

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "similarity", "text", "file", "line"

    def rows(self) -> Iterable[Row]:
        return ((m.similarity, m.text, m.file, m.line) for m in self.result.matches)

    def draw(self, width: int) -> Drawing:
        yield title(f"Closest in meaning to “{excerpt(self.result.query, 60)}”, of {self.extent()}")
        for match in self.result.matches:
            (strength := bar(match.similarity, 8)).truncate(8, pad=True)
            where = (visible(place(match)), f"bold {BLUE}")
            yield from ("", Text.assemble(f"{match.similarity:.3f} ", strength, " ", where))
            passage = Text(visible(flowing(match)), overflow="fold")
            yield Padding(passage, (0, 0, 0, 6 if width >= 60 else 2), expand=False)
        yield from ("", caption("Each number is the cosine between that passage and the query."))

    def extent(self) -> str:
        r = self.result
        units = counted(r.searched, "line" if r.by_line else "passage")
        return f"{units} in {counted(r.files, 'file')}"


def view_of_search(result: Search | FileSearch) -> View:
    return SearchView(result) if isinstance(result, Search) else FileSearchView(result)
