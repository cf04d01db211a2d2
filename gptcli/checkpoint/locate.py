"""From what the user typed after -m to a folder on this machine."""

import difflib
import os
import re
from pathlib import Path

from gptcli.checkpoint.folder import ADAPTER_CONFIG, Folder
from gptcli.checkpoint.runs import recent_runs
from gptcli.checkpoint.vocabulary import vocabulary_files
from gptcli.errors import GptError, UsageError, note
lazy from gptcli.checkpoint.hub import fetch, repository_of

MODELS = Path("models")
DEMO = Path(__file__).parent.parent / "demo"
_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ALIASES = {
    "demo": "",  # built in
    "gpt2": "openai-community/gpt2",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "pythia-70m": "EleutherAI/pythia-70m",
    "minilm": _MINILM,
    "paraphrase-multilingual-MiniLM-L12-v2": _MINILM,
    "all-MiniLM-L6-v2": "sentence-transformers/all-MiniLM-L6-v2",
    "bert-base-multilingual-cased": "google-bert/bert-base-multilingual-cased",
}
_MOST_ADAPTERS = 4  # one on top of another
_STEPS_NAMED = 12
_REVISION = re.compile(r"\w[\w.+-]{0,99}(/\w[\w.+-]{0,99}){0,4}", re.ASCII)
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def default_model() -> str:
    """The model to use when none is named. The user is told which."""
    if name := os.environ.get("GPT_MODEL"):
        note(f"Using {name}, from $GPT_MODEL.")
        return name
    for folder in recent_runs():
        if Folder(folder).has("config.json"):
            note(f"Using {folder}, the model trained last here.")
            return f"./{folder}" if len(folder.parts) == 1 else str(folder)
    note("Using the built-in demo model. Choose another with -m, as in -m gpt2.")
    return "demo"


def locate(name: str, *, weights: bool = True) -> Folder:
    """A model's folder. A model from the hub is downloaded if the cache lacks what is needed."""
    return _with_base(_find(name, weights), weights, _MOST_ADAPTERS)


def _with_base(folder: Folder, weights: bool, depth: int) -> Folder:
    if not folder.has(ADAPTER_CONFIG):
        return folder
    # As in transformers: only in a folder of one's own are the weights beside it its base.
    is_whole = folder.has("config.json") and any(folder.path.glob("model*.safetensors"))
    if is_whole and not repository_of(folder):
        note(f"{folder.path} holds a model and an adapter, so the adapter is added to that model.")
        return Folder(folder.path, folder)
    name = folder.json(ADAPTER_CONFIG).get("base_model_name_or_path")
    advice = f"Set base_model_name_or_path in {folder.file(ADAPTER_CONFIG)}."
    if not (name and isinstance(name, str) and depth):
        raise GptError(f"This adapter names no model to start from. {advice}")
    try:
        base = _find(name, weights)
    except GptError as error:
        raise GptError(f"This adapter needs its base model. {error.message} {advice}") from None
    return Folder(folder.path, _with_base(base, weights, depth - 1))


def _is_model(folder: Folder) -> bool:
    return any(map(folder.has, ("config.json", ADAPTER_CONFIG))) or bool(
        vocabulary_files(folder.has)
    )


def _find(name: str, weights: bool, revision: str | None = None) -> Folder:
    """`revision` is what followed an @. A folder whose own name holds one comes first."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises on ~nobody
    bare = Path(name).name == name
    places = [path, MODELS / name] if bare else [path]
    local = [p for p in places if _is_model(Folder(p))]
    if local and name in ALIASES:
        raise UsageError(
            f"{name} is ambiguous: it is both an alias and a local model. "
            f"Write ./{local[0]} or {ALIASES[name] or DEMO}."
        )
    if local or name == "demo":
        folder = Folder(local[0] if local else DEMO)
        return _snapshot(name, folder, revision) if revision else folder
    model, version = split_version(name)
    if version is not None and not (revision or any(map(Path.exists, places))):
        return _find(model, weights, version)
    if name not in ALIASES:
        _refuse_unless_on_hub(name, places, bare)
    repository = ALIASES.get(name, name)
    if not revision:
        return fetch(repository, weights=weights)
    if not _REVISION.fullmatch(revision):
        raise UsageError(f"{revision!r} is not the name of a branch, a tag or a commit.")
    return fetch(repository, weights=weights, revision=revision)


def split_version(name: str) -> tuple[str, str | None]:
    """MODEL@STEP, or OWNER/NAME@REVISION, in its two parts."""
    model, _, version = name.rpartition("@")
    return (model, version) if model and version else (name, None)


def _snapshot(name: str, folder: Folder, step: str) -> Folder:
    if not (kept := folder.snapshots()):
        raise GptError(f"{name} has no snapshots. `gpt train --snapshots N` keeps them.")
    if found := {str(at): each for at, each in kept.items()}.get(step):
        return found
    wanted = int(step) if re.fullmatch("[0-9]{1,12}", step) else 0
    nearest = sorted(sorted(kept, key=lambda at: abs(at - wanted))[:_STEPS_NAMED])
    which = "The nearest are" if len(kept) > len(nearest) else "It has them"
    raise GptError(
        f"{name} has no snapshot at step {step}. {which} at {', '.join(map(str, nearest))}."
    )


def local_names() -> list[str]:
    trained = sorted(file.parent.name for file in MODELS.glob("*/config.json"))
    return [*trained, *ALIASES]


def _refuse_unless_on_hub(name: str, places: list[Path], bare: bool) -> None:
    """A mistyped folder is reported as one, and its name is not sent anywhere."""
    for place in places:
        if place.is_file():
            raise GptError(f"{place} is a file. Give the model's folder.")
        if place.is_dir():
            raise GptError(f"{place} holds no model: it has no config.json.")
    near = difflib.get_close_matches(Path(name).name.lower(), local_names(), 1, 0.8)
    # A hub id's owner may also be a folder here. It is meant only if it holds a model named so.
    parent = places[0].parent
    beside = [] if bare else [file.parent.name for file in parent.glob("*/config.json")]
    if alike := difflib.get_close_matches(Path(name).name, beside, 1, 0.8):
        near = [str(parent / alike[0])]
    in_local_folder = bool(alike) or parent == MODELS
    if not _HUB_ID.fullmatch(name) or in_local_folder or (bare and near):
        hint = f"Did you mean {near[0]}?" if near else "Give a folder, an alias or OWNER/NAME."
        raise GptError(f"There is no model {name!r}. {hint}")
