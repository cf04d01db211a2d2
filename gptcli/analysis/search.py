"""Which passages of these files are closest in meaning to a query?"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gptcli.analysis.embedding import embed
from gptcli.analysis.geometry import unit
from gptcli.analysis.search_files import File, list_files
from gptcli.analysis.search_index import Damaged, Entry, Part, SearchIndex, open_index, vectors_of
from gptcli.analysis.search_setup import choose_setup
from gptcli.arrays import Array, largest
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError
from gptcli.result import Result
from gptcli.training.folders import note_skipped
lazy from gptcli.analysis.search_update import Update

_RANKED_AT_ONCE = 2048  # passages
_ATTEMPTS = 4  # another run may remove what this one has just added


@dataclass(frozen=True)
class Passage:
    text: str
    similarity: float
    file: str
    line: int  # on which it starts, counting from 1


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: str


@dataclass(frozen=True)
class FileSearch(Result):
    query: str
    matches: list[Passage]
    searched: int  # passages
    files: int  # that held any
    embedded: int  # passages whose vectors had to be computed
    skipped: list[Skipped]
    by_line: bool


def search_files(
    model: Checkpoint,
    query: str,
    roots: Sequence[Path],
    options: Mapping[str, Any],
    *,
    index_file: Path | None = None,
    by_line: bool = False,
    top: int = 10,
    layer: int | None = None,
    truncate: bool = False,
    encoding: str | None = None,
    progress: Callable[[float], object] | None = None,
) -> FileSearch:
    """`options` are those that the model was opened with."""
    files, skipped = list_files(roots, index_file, encoding)
    (asked,) = embed(model, [[query]], layer, truncate=truncate, prompt="query")
    with open_index(index_file) as index:
        if index_file:
            choose_setup(index, index_file, model, {**options, "layer": layer, "lines": by_line})
        embedded = 0
        for attempt in range(_ATTEMPTS):
            with index.snapshot():
                known = index.files()
                # After an update it is enough to have a file, which may be changing all the time.
                stale = [
                    file
                    for file in files
                    if (file.path not in known if attempt else not file.is_as_in(known))
                ]
                others = known.keys() - {file.path for file in files}
                gone = [path for path in others if not os.path.lexists(path)]
                if not (stale or gone):
                    texts = [(file, known[file.path]) for file in files]
                    matches = _closest(index, texts, unit(asked.vectors[0]), top)
                    break
            update = Update(model, index, layer, by_line, encoding)
            update.run(stale, known, gone, progress)
            files = [file for file in files if file.name not in update.unreadable]
            embedded, skipped = embedded + update.embedded, update.unreadable | skipped
        else:
            raise GptError(f"Another run keeps changing {index_file}. Try again when it has ended.")

    unused = {f.name: "empty" if e.digest else "not text" for f, e in texts if not e.passages}
    left_out = [Skipped(_printable(name), why) for name, why in (unused | skipped).items()]
    left_out.sort(key=lambda each: (each.reason in ("hidden", "empty"), each.file))
    where = _printable(", ".join(map(str, roots)))
    note_skipped(where, [f"{x.file} ({x.reason})" for x in left_out], ", which --json lists")
    if not matches:
        raise GptError(f"There is no text to search in {where}.")
    searched = sum(entry.passages for _, entry in texts)
    return FileSearch(
        query, matches, searched, len(texts) - len(unused), embedded, left_out, by_line
    )


def _closest(
    index: SearchIndex, texts: list[tuple[File, Entry]], direction: Array, top: int
) -> list[Passage]:
    """Only the best so far are kept, so the index may be larger than memory."""
    copies: dict[str, list[int]] = defaultdict(list)  # the files that hold each text
    for number, (_, entry) in enumerate(texts):
        copies[entry.digest].append(number)
    best: list[tuple[float, int, int, Part]] = []  # -cosine, file, passage, and its part
    found = Counter[str]()
    for parts in _groups(part for part in index.parts() if part.digest in copies):
        cosines = np.vecdot(vectors_of(parts), direction).clip(-1, 1)
        ends = np.cumsum([part.size for part in parts])
        # All that tie are looked at, so that the order in which they were stored does not show.
        least = max(cosines[largest(cosines, top)[-1]], -best[-1][0] if len(best) == top else -1)
        for row in np.flatnonzero(cosines >= least).tolist():
            part = parts[at := int(ends.searchsorted(row, "right"))]
            number = part.first + part.size - int(ends[at] - row)
            best += [(-float(cosines[row]), file, number, part) for file in copies[part.digest]]
        best = sorted(best, key=lambda match: match[:3])[:top]
        for part in parts:
            found[part.digest] += part.size
    if any(found[entry.digest] != entry.passages for _, entry in texts):
        raise Damaged
    return [
        Passage(text, -negative, _printable(texts[file][0].name), line)
        for negative, file, number, part in best
        for line, text in [part.unpacked()[number - part.first]]
    ]


def _groups(parts: Iterable[Part]) -> Iterator[list[Part]]:
    group, size = [], 0
    for part in parts:
        group.append(part)
        if (size := size + part.size) >= _RANKED_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _printable(name: str) -> str:
    """A file's name may hold bytes that are no characters."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
