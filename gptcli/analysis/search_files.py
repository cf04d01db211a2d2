"""The files that a search covers, and how to tell that one has changed."""

import hashlib
import os
import stat
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gptcli.analysis.search_index import Entry
from gptcli.errors import GptError, UsageError
from gptcli.text.reading import read_file
from gptcli.training.folders import entries

MOST_CHARACTERS = 100_000_000  # of one file, which is held whole while it is cut


class File(NamedTuple):
    name: str  # as the user would write it
    path: bytes  # absolute
    stamp: str  # differs after any edit; empty if that cannot be promised
    size: int

    def is_as_in(self, known: Mapping[bytes, Entry]) -> bool:
        return self.path in known and known[self.path].stamp == self.stamp != ""


def list_files(
    roots: Sequence[Path], index: Path | None, encoding: str | None
) -> tuple[list[File], dict[str, str]]:
    """Each file once, and the reason for each thing that is skipped."""
    files: dict[bytes, File] = {}
    skipped: dict[str, str] = {}
    own = {os.fsencode(f"{index.resolve()}{end}") for end in ("", "-journal")} if index else set()
    for root in roots:
        if str(root) == "-" or stat.S_IFMT(root.stat().st_mode) not in (stat.S_IFDIR, stat.S_IFREG):
            raise UsageError("--index and --passages need files or folders, and not a pipe.")
        place = str(root.resolve())
        if root.is_file():
            files.setdefault(os.fsencode(place), stamped(str(root), place, root.stat(), encoding))
            continue
        inside = len(place.rstrip(os.sep)) + 1
        start = "" if root == Path() else str(root).rstrip(os.sep) + os.sep
        for entry, reason in entries(place):
            name = start + entry.path[inside:]
            try:
                if not reason:
                    file = stamped(name, entry.path, entry.stat(), encoding)
                    files.setdefault(file.path, file)
                elif os.fsencode(entry) not in own:
                    skipped[name] = reason
            except FileNotFoundError:  # deleted just now
                continue
    return [file for path, file in files.items() if path not in own], skipped


def stamped(name: str, path: str, status: os.stat_result, encoding: str | None = None) -> File:
    # The time of change catches a program that sets the time of modification back. But a second
    # edit within one tick of the file system's clock would leave both as they are.
    modified, changed = status.st_mtime_ns, status.st_ctime_ns
    tick = 5e7 if changed % 10**7 else 2e9
    is_settled = abs(time.time_ns() - changed) > tick
    stamp = f"{status.st_size} {modified} {changed} {encoding or ''}" if is_settled else ""
    return File(name, os.fsencode(path), stamp, status.st_size)


def text_of(file: File, encoding: str | None) -> str:
    """Without spaces at the ends of lines, which no one sees and many tokenizers read."""
    chunks, size = [], 0
    for chunk in read_file(Path(file.name), encoding):
        if (size := size + len(chunk)) > MOST_CHARACTERS:
            raise GptError(f"{file.name} has over {MOST_CHARACTERS:,} characters. Split it.")
        chunks.append(chunk)
    return "\n".join(map(str.rstrip, "".join(chunks).split("\n")))


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]
