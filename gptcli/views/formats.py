"""Writing views as JSON, CSV, NPY, SVG and HTML. Each takes results as they come."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import is_dataclass
from itertools import islice
from pathlib import Path
from typing import Any

lazy import numpy as np

from gptcli.errors import UsageError
from gptcli.files import replacing
from gptcli.views.escaping import spreadsheet_cell
from gptcli.views.view import View, fields_of
lazy from gptcli.views.figures.catalog import figure_of
lazy from gptcli.views.pages import page

_RAW_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")  # legal in JSON


def json_parts(value: Any) -> Iterator[str]:
    """JSON in pieces, so that a large array never has to become one string."""
    if isinstance(value, dict):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{json.dumps(key)}: "
            yield from json_parts(item)
        yield "}"
    elif isinstance(value, Iterator):
        yield "["
        for index, some in enumerate(iter(lambda: list(islice(value, 1000)), [])):
            yield ", " * bool(index) + _dumped(some)[1:-1]
        yield "]"
    elif _has_large_items(value):
        for index, item in enumerate(value):
            yield ", " if index else "["
            yield from json_parts(item)
        yield "]"
    else:
        yield _dumped(value)


def _has_large_items(value: Any) -> bool:
    if isinstance(value, list):
        return 0 < len(value) < 16 and isinstance(value[0], dict)
    return getattr(value, "ndim", 0) > 1 and value.size > 10_000


def _dumped(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=_plain)
    return _RAW_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _plain(value: Any) -> Any:
    if isinstance(value, Iterator):
        return list(value)
    return fields_of(value) if is_dataclass(value) else value.tolist()


def _json(path: Path, views: Iterable[View], many: bool) -> None:
    with path.open("w", encoding="utf-8") as file:
        for view in views:
            file.writelines(json_parts(view.data()))
            file.write("\n")


def _csv(path: Path, views: Iterable[View], many: bool) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer, header = csv.writer(file), None
        for index, view in enumerate(views):
            if header != (header := view.header()):
                writer.writerow(map(spreadsheet_cell, ["input"] * many + list(header)))
            writer.writerows(
                map(spreadsheet_cell, [index] * many + list(row)) for row in view.rows()
            )


def _npy(path: Path, views: Iterable[View], many: bool) -> None:
    with path.open("wb") as file:
        header: dict[str, Any] = {}
        for count, view in enumerate(views, 1):
            if (array := view.array()) is None:
                raise UsageError("This result is not one array. Save it as .json or .csv.")
            if not header:
                header, shape = np.lib.format.header_data_from_array_1_0(array), array.shape
                header |= {"fortran_order": False, "shape": (1,) * many + shape}
                np.lib.format.write_array_header_1_0(file, header)
            elif array.shape != shape:
                raise UsageError("These results differ in shape, so they make no array. Use .json.")
            file.write(array.tobytes())
            header["shape"] = (count,) * many + shape
        file.seek(0)  # NumPy leaves room in the header for the first axis to grow
        np.lib.format.write_array_header_1_0(file, header)


def _svg(path: Path, views: Iterable[View], many: bool) -> None:
    (view,) = views
    path.write_text(figure_of(view).svg(), encoding="utf-8")


def _html(path: Path, views: Iterable[View], many: bool) -> None:
    (view,) = views
    path.write_text(page(figure_of(view)), encoding="utf-8")


def save(path: Path, views: Iterable[View], many: bool = False) -> None:
    """`views` may be lazy: the name is checked before any of them is computed."""
    if (kind := path.suffix.lower()) not in _WRITERS:
        raise UsageError(f"The name after -o must end in one of {', '.join(_WRITERS)}.")
    if many and kind in (".svg", ".html"):
        raise UsageError("A picture shows one result. For many, save as .json or .csv.")
    with replacing(path) as scratch:
        _WRITERS[kind](scratch, views, many)


# The flag says that there is a view for each of many inputs.
_WRITERS: dict[str, Callable[[Path, Iterable[View], bool], None]] = {
    ".json": _json,
    ".jsonl": _json,
    ".csv": _csv,
    ".npy": _npy,
    ".svg": _svg,
    ".html": _html,
}
