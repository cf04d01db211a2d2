"""Which of a folder's files are people's texts. Training and search read the same ones."""

import os
from collections.abc import Iterator
from pathlib import Path

from gptcli.checkpoint.folder import Folder
from gptcli.errors import note
from gptcli.training.workspace import is_run_folder


def walk(folder: Path) -> Iterator[tuple[Path, str]]:
    """Everything under a folder in sorted order, each with the reason to skip it, if any."""
    return ((Path(entry), reason) for entry, reason in entries(folder))


def entries(folder: str | Path) -> Iterator[tuple[os.DirEntry[str], str]]:
    """`walk` without making paths, which takes longer than listing the files does."""
    for entry in sorted(os.scandir(folder), key=lambda entry: os.fsencode(entry.name)):
        if entry.name.startswith("."):
            yield entry, "hidden"
        elif entry.is_symlink() and not Path(entry).exists():
            yield entry, "a broken link"
        elif not entry.is_dir():
            yield entry, "" if entry.is_file() else "not a file"
        elif not os.access(entry, os.R_OK | os.X_OK):
            yield entry, "permission denied"
        elif is_run_folder(path := Path(entry)) or Folder(path).has("model.safetensors"):
            yield entry, "a model"
        elif entry.is_symlink():
            yield entry, "a link to a folder"
        else:
            yield from entries(entry.path)


def note_skipped(folder: Path | str, skipped: list[str], advice: str = "") -> None:
    """`advice` says how to see those that are only counted."""
    if skipped:
        more = f", and {len(skipped) - 8:,} more{advice}" if len(skipped) > 8 else ""
        note(f"Skipped in {folder}: {', '.join(skipped[:8])}{more}.")
