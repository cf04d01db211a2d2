"""The folder that a run writes to: choosing it, and keeping it to one run at a time."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

lazy from filelock import FileLock, Timeout

from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.locate import ALIASES, MODELS
from gptcli.errors import GptError

REQUEST = ".request.json"  # what was asked for, kept until the first checkpoint
_LOCK = ".lock"


def is_run_folder(path: Path) -> bool:
    """Whether `gpt train` made it, even if that run never reached a checkpoint."""
    return Folder(path).is_ours or (path / REQUEST).exists()


def new_folder(corpus: str) -> Path:
    """models/NAME, or NAME-2 and so on. Creating it is what claims the name."""
    stem = "stdin" if corpus == "-" else Path(corpus).absolute().stem
    name = re.sub(r"[^\w.-]+", "-", stem).strip("-.")[:60] or "model"
    with _writing(MODELS):
        MODELS.mkdir(exist_ok=True)
        for number in count(2 if name.lower() in map(str.lower, ALIASES) else 1):
            with suppress(FileExistsError):
                (path := MODELS / (name if number == 1 else f"{name}-{number}")).mkdir()
                return path
    raise AssertionError("there is always a next number")


def check_free(path: Path, *, may_reuse: bool) -> None:
    if path.exists() and not path.is_dir():
        raise GptError(f"{path} is a file. -o names the folder for the model.")
    if not path.exists() or all(
        each.name == _LOCK or ".partial" in each.name for each in path.iterdir()
    ):
        return
    if not is_run_folder(path):
        raise GptError(
            f"{path} holds files that `gpt train` did not make, so it is left "
            "alone. Choose another -o."
        )
    if not may_reuse:
        raise GptError(
            f"{path} already holds a run. Add --resume or --overwrite, or choose another -o."
        )


@contextmanager
def claimed(path: Path) -> Iterator[Folder]:
    """The folder, created if need be, proved writable, and locked against other runs."""
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
        try:
            (lock := FileLock(path / _LOCK, thread_local=False)).acquire(timeout=0)
        except Timeout:
            raise GptError(f"Another run is training in {path}. Choose another -o.") from None
    try:
        (folder := Folder(path)).finish_saving()
        yield folder
    finally:
        with suppress(OSError):
            (path / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            path.rmdir()  # only if the run left nothing in it


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GptError(
            f"Cannot write to {path}: {error.strerror}. Choose another folder with -o."
        ) from None
