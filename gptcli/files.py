"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gptcli.errors import GptError


def flush_to_disk(path: Path) -> None:
    """Make a file's contents, or a folder's list of names, survive a power cut."""
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It becomes `path` only if the block succeeds."""
    target = path.resolve()
    scratch = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        scratch.touch()
        mode = (target if target.exists() else scratch).stat().st_mode
        yield scratch
        flush_to_disk(scratch)
        scratch.chmod(mode)  # some writers make their file private
        scratch.replace(target)
    except OSError as error:
        raise GptError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
