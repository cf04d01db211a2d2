"""Whole models from along a run. Each is saved in one set with a checkpoint.

run.json lists those that count, so a crash cannot mix two runs' snapshots, or leave half of one.
"""

import shutil
from collections.abc import Collection
from pathlib import Path

from gptcli.checkpoint.folder import SNAPSHOTS, Folder
from gptcli.errors import GptError
from gptcli.limits import format_bytes


def is_due(count: int, before: float, after: float) -> bool:
    """Whether a step took the run's progress past the end of one of `count` equal parts."""
    return int(after * count + 1e-9) > int(before * count + 1e-9)


def require_room(path: Path, count: int, parameters: int) -> None:
    needed, free = 4 * parameters * count, shutil.disk_usage(path).free
    if needed > free:
        raise GptError(
            f"{count:,} snapshots of this model take {format_bytes(needed)}, and the disk has "
            f"{format_bytes(free)} free. Lower --snapshots, or choose another -o."
        )


def discard_others(folder: Folder, kept: Collection[int]) -> None:
    """Those of a run that was overwritten, or that started again. The user's own files stay."""
    if not (root := folder.path / SNAPSHOTS).is_dir():
        return
    names = set(map(str, kept))
    others = [path for path in root.iterdir() if path.name.isdigit() and path.name not in names]
    ours = [path for path in others if not path.is_symlink() and Folder(path).is_ours]
    for path in ours:
        folder.discard(path)
    if ours and not any(root.iterdir()):
        root.rmdir()
