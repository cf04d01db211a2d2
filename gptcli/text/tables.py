"""CSV and TSV, as spreadsheets and programs really save them."""

import csv
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from gptcli.text.lines import MOST_CHARACTERS, bad_line, whole_lines

_SAMPLED_LINES, _SAMPLED_CHARACTERS = 2000, 2**20  # from which the layout is worked out
_MOST_TITLE_ROWS = 10
_ONE_COLUMN = "\x1f"  # a delimiter that no text holds
# (delimiter, whether cells are quoted). Programs that write tabs often quote nothing.
_DIALECTS = [("\t", True), ("\t", False), (";", True), (",", True), (_ONE_COLUMN, True)]


def table_rows(chunks: Iterable[str], source: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's line, and its cells by the names in the header.

    Titles above the header, empty rows and repeats of the header are skipped.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    lines = (f"{line}\n" for _, group in whole_lines(chunks, source) for line in group)
    sample, size = [], 0
    for text in lines:
        sample.append(text)
        if (size := size + len(text)) > _SAMPLED_CHARACTERS or len(sample) == _SAMPLED_LINES:
            break
    layout = min((_Layout(sample, *each) for each in _DIALECTS), key=lambda each: each.misfit)
    reader, header, line = layout.reader(chain(sample, lines)), layout.header, 1
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise bad_line(source, layout.header_line, f"two columns are named {twice[0]!r}")
    try:
        for row in reader:
            if (cells := _filled(row)) and cells != header and line > layout.header_line:
                if len(cells) > len(header):
                    raise csv.Error(f"it has {len(cells)} cells, and the header {len(header)}")
                yield line, dict(zip(header, map(str.strip, row), strict=False))
            line = reader.line_num + 1
    except csv.Error as error:
        raise bad_line(source, line, f"this row is not valid ({error}). Check its quotes") from None


class _Layout:
    """A table's first lines, as one dialect reads them. The right one has the least misfit."""

    def __init__(self, sample: Sequence[str], delimiter: str, quoted: bool) -> None:
        self._delimiter, self._quoting = delimiter, csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader, is_broken = self.reader(sample), False
        rows: dict[int, list[str]] = {}  # by the line on which each ends
        widths: Counter[int] = Counter()
        try:
            for row in reader:
                if cells := _filled(row):
                    rows[reader.line_num] = cells
                    widths[len(row)] += 1
        except csv.Error:
            is_broken = True  # or the sample ends inside a cell
        titles = _titles(list(rows.values()))
        self.header_line, self.header = [*rows.items(), (0, [])][titles]
        is_table = len(self.header) > 1 or delimiter == _ONE_COLUMN
        ragged = 1 - max(widths.values(), default=0) / max(widths.total(), 1)
        self.misfit = not is_table, delimiter == _ONE_COLUMN, titles, ragged, is_broken

    def reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(
            lines,
            delimiter=self._delimiter,
            quoting=self._quoting,  # type: ignore[arg-type]
            skipinitialspace=True,
            strict=True,
        )


def _filled(row: list[str]) -> list[str]:
    """The cells up to the last one that holds something."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _titles(rows: Sequence[list[str]]) -> int:
    """How many narrower rows come before the header."""
    usual = statistics.mode(map(len, rows[:0:-1])) if len(rows) > 1 else 0
    wide = (n for n, cells in enumerate(rows[:_MOST_TITLE_ROWS]) if len(cells) >= usual)
    titles = next(wide, 0)
    # Unquoted commas make wide rows too, but those hold sentences and not names.
    if titles and any(cell.count(" ") > 3 or cell.endswith(".") for cell in rows[titles]):
        return 0 if len(rows[0]) > 1 or " " not in rows[0][0] else titles
    return titles
