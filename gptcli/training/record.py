"""What a run keeps in its folder beside the model. docs/models.md gives the format."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from types import UnionType
from typing import Any, get_args, get_origin

from gptcli.arrays import Array
from gptcli.checkpoint.adapters import write_adapter
from gptcli.checkpoint.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, SNAPSHOTS, STATE, Folder
from gptcli.checkpoint.loading import Checkpoint
from gptcli.checkpoint.saving import write_model
from gptcli.checkpoint.tensors import write_tensors
from gptcli.checkpoint.vocabulary import write_tokenizer
from gptcli.engine.ops import widened
from gptcli.errors import GptError
from gptcli.limits import release_freed_memory
from gptcli.model.transformer import Transformer
from gptcli.training import snapshots
from gptcli.training.settings import TrainingSettings
from gptcli.training.workspace import REQUEST

SETTINGS, METRICS = "train.yaml", "metrics.jsonl"
HISTORY, RESUME, ADAPTER = "history.safetensors", "resume.safetensors", "adapter"
_ENDS = "generation_config.json"  # the base model may not know the token that ends an answer


@dataclass(frozen=True)
class Metric:
    """One line of metrics.jsonl."""

    step: int
    tokens: int
    seconds: float
    train_loss: float | None  # the mean since the line before
    val_loss: float | None = None
    val_bits_per_byte: float | None = None
    sample: str | None = None
    train_accuracy: float | None = None  # with --answer-after: the share of whole answers
    val_accuracy: float | None = None


@dataclass(frozen=True)
class Report:
    model: str
    parameters: int
    steps: int
    seconds: float
    tokens_per_second: float
    val_loss: float
    val_bits_per_byte: float
    val_is_sample: bool  # measured on an even sample of the held-out text, not on all of it
    best_step: int
    passes: float  # over the training text
    sample: str
    val_is_new: bool = True  # False if the held-out text was also trained on
    val_loss_before: float | None = None  # of the model that was fine-tuned
    lora: int = 0  # the rank
    precision: str = "float32"
    conversations: int = 0  # to train on
    answers: list[dict[str, str]] = field(default_factory=list)  # to a few held-out questions
    train_accuracy: float | None = None  # as in `Metric`, of the weights that are kept
    val_accuracy: float | None = None
    snapshots: list[int] = field(default_factory=list)  # their steps


@dataclass(frozen=True)
class State:
    """run.json. With resume.safetensors, it is all that a run needs in order to carry on."""

    settings: dict[str, Any]
    directory: str = ""  # where the settings' paths start
    fingerprint: str | None = None  # of the corpus; None until the first checkpoint
    work: float | None = None  # that the plan was made for
    tally: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    progress: float = 0.0
    recent_losses: list[float] = field(default_factory=list)
    report: dict[str, Any] | None = None  # once it has finished
    diverged: bool = False
    division: str | None = None  # of the corpus, into its two parts
    base: list[str] | None = None  # with LoRA: the frozen model's name and fingerprint
    opening: dict[str, Any] | None = None  # the model's loss and answers before the first step
    snapshots: list[int] = field(default_factory=list)  # the steps of those that count


def read_state(folder: Folder) -> State | None:
    """A request that never reached a checkpoint is newer than any model beside it."""
    name = REQUEST if folder.has(REQUEST) and folder.json(REQUEST) else STATE
    if not folder.has(name):
        return None
    try:
        state = _rebuilt(State, folder.json(name))
        if state.report is not None:
            _rebuilt(Report, state.report)
        return state
    except TypeError:
        raise GptError(f"{folder.file(name)} is damaged, so this run cannot be resumed.") from None


def _rebuilt[Record: (Metric, Report, State)](kind: type[Record], values: Any) -> Record:
    """A record from its JSON. TypeError if a field is missing or holds the wrong kind of value."""
    record = kind(**values)
    for spec in fields(record):
        value = getattr(record, spec.name)
        options: Sequence[Any] = (
            get_args(spec.type) if isinstance(spec.type, UnionType) else [spec.type]
        )
        if not isinstance(value, tuple(get_origin(option) or option for option in options)):
            raise TypeError(spec.name)
        if isinstance(value, float) and not math.isfinite(value):
            raise TypeError(spec.name)
    return record


def read_metrics(folder: Folder) -> list[Metric]:
    if not folder.has(METRICS):
        raise GptError(
            f"{folder.path} has no {METRICS}: only models from `gpt train` have a history."
        )
    try:
        return [
            _rebuilt(Metric, json.loads(x)) for x in folder.file(METRICS).read_bytes().splitlines()
        ]
    except ValueError, TypeError:
        raise GptError(f"{folder.file(METRICS)} is damaged.") from None


def save(
    model: Checkpoint,
    weights: Mapping[str, Array],
    settings: TrainingSettings,
    state: State,
    metrics: list[Metric],
    history: Mapping[str, Array],
    resume: Mapping[str, Array],
    snapshot: Mapping[str, Array] | None = None,
) -> None:
    """Replace the folder's whole set of files. `weights` are the ones that people will use.

    `snapshot` has the weights of the last step in `state.snapshots`, if that one is new.
    """
    folder, ends = model.folder, sorted(model.end_ids)
    release_freed_memory()

    def holding(trained: Mapping[str, Array]) -> Transformer:
        own = {name: widened(w) for name, w in trained.items()}
        return replace(model.transformer, weights={**model.transformer.weights, **own})

    transformer = holding(weights)
    had_adapter = folder.is_ours and _has_adapter(folder)
    try:
        with folder.saving() as path:
            write_model(path, transformer, model.tokenizer, ends)
            if snapshot:
                (place := path / SNAPSHOTS / str(state.snapshots[-1])).mkdir(parents=True)
                write_model(place, holding(snapshot), model.tokenizer, ends)
            if state.base:
                (path / ADAPTER).mkdir()
                write_adapter(path / ADAPTER, transformer, state.base[0])
                write_tokenizer(path / ADAPTER, model.tokenizer, model.config.context)
                (path / ADAPTER / _ENDS).write_text(json.dumps({"eos_token_id": ends}) + "\n")
            write_tensors(path / HISTORY, history)
            write_tensors(path / RESUME, {name: widened(x) for name, x in resume.items()})
            (path / SETTINGS).write_text(_yaml(settings, state), encoding="utf-8")
            (path / METRICS).write_text("".join(json.dumps(asdict(m)) + "\n" for m in metrics))
            (path / STATE).write_text(json.dumps(asdict(state), indent=2) + "\n")
            (path / REQUEST).write_text("{}")  # withdrawn in the same stroke
    except OSError as error:
        raise GptError(
            f"Cannot save in {folder.path}: {error.strerror or error}. "
            "What was saved before is intact; make room, then add --resume."
        ) from None
    for name in (REQUEST, *([] if resume else [RESUME])):
        (folder.path / name).unlink()
    snapshots.discard_others(folder, state.snapshots)
    if had_adapter and not state.base:  # it was of the model that has been overwritten
        vocabulary = "tokenizer.json", "tokenizer_config.json"
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, _ENDS, *vocabulary):
            (folder.path / ADAPTER / name).unlink(missing_ok=True)
        with suppress(OSError):
            (folder.path / ADAPTER).rmdir()


def _has_adapter(folder: Folder) -> bool:
    with suppress(GptError):
        return bool(folder.json(STATE).get("base"))
    return False


def _yaml(settings: TrainingSettings, state: State) -> str:
    heading = "# `gpt train -c train.yaml` repeats this run. Paths are as they were typed.\n"
    if settings.time and state.report:
        heading += (
            f"# It followed the clock for {settings.time:g} s, so a repeat is "
            "close but not exact.\n"
        )
        settings = replace(settings, time=None, steps=state.report["steps"])
    return heading + settings.to_yaml()
