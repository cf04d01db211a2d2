"""Which run the user means: a new one, or an earlier one with its own settings."""

import json
from dataclasses import asdict
from pathlib import Path

from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.runs import recent_runs
from gptcli.errors import UsageError
from gptcli.files import replacing
from gptcli.training import workspace
from gptcli.training.record import State
from gptcli.training.settings import TrainingSettings, parse_settings


def choose_folder(
    settings: TrainingSettings, output: Path | None, resume: bool, overwrite: bool
) -> Path:
    if resume and overwrite:
        raise UsageError("Choose --resume or --overwrite, not both.")
    if overwrite and output is None:
        raise UsageError("--overwrite needs -o DIR, the model to replace.")
    if resume and output is None:
        output = next((path for path in recent_runs() if workspace.is_run_folder(path)), None)
    if not settings.corpus and not (resume and output):
        raise UsageError(
            "There is no run to resume here."
            if resume
            else "Name the text to learn from, as in `gpt train corpus.txt`."
        )
    if output is None:
        return workspace.new_folder((settings.corpus or [])[0])
    workspace.check_free(output, may_reuse=resume or overwrite)
    return output


def write_request(folder: Folder, settings: TrainingSettings) -> State:
    """Written at once, so that even a run killed before its first checkpoint can start over."""
    state = State(settings.given(), str(Path.cwd()))
    with replacing(folder.path / workspace.REQUEST) as scratch:
        scratch.write_text(json.dumps(asdict(state)))
    return state


def resumed(asked: TrainingSettings, state: State) -> TrainingSettings:
    """The run's own settings. Its text may have moved, since the fingerprint vouches for it."""
    # Before `raw` was a setting, every file was read as plain text.
    own = {"raw": True} | state.settings if state.fingerprint else state.settings
    free = ("corpus", "val", "encoding", "checkpoint_every")
    for name, value in asked.given().items():
        if (name not in free and own.get(name, value) != value) or (
            name in ("steps", "time", "answer_after", "snapshots") and name not in own
        ):
            raise UsageError(
                f"--resume carries on with the run's own settings, and its {name} is "
                f"{own.get(name, 'not set')}. "
                "To train a model further, use --from."
            )
    moved = {name: value for name, value in asked.given().items() if name in free}
    if state.directory and state.directory != str(Path.cwd()):
        moved |= {"corpus": [_absolute(path) for path in asked.corpus]} if asked.corpus else {}
        moved |= {"val": _absolute(asked.val)} if asked.val else {}
    return parse_settings(own | moved)


def _absolute(name: str) -> str:
    return name if name == "-" else str(Path(name).absolute())
