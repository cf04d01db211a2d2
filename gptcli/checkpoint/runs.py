"""Which models were trained from the current directory, wherever they were saved."""

import json
from contextlib import suppress
from pathlib import Path

from gptcli.errors import GptError, note
from gptcli.files import replacing

_RECORD = Path(".gpt-runs")
_KEPT = 20


def recent_runs() -> list[Path]:
    """Their folders, newest first."""
    with suppress(OSError, ValueError, TypeError):
        return [Path(folder) for folder in json.loads(_RECORD.read_bytes())]
    return []


def remember_run(folder: Path) -> None:
    try:
        _write(list(dict.fromkeys([folder, *recent_runs()]))[:_KEPT])
    except GptError:
        note(f"This directory is read-only, so later commands will need -m {folder}.")


def forget_run(folder: Path) -> None:
    with suppress(GptError):
        _write([each for each in recent_runs() if each != folder])


def _write(folders: list[Path]) -> None:
    with replacing(_RECORD) as scratch:
        scratch.write_text(json.dumps([str(each) for each in folders]))
