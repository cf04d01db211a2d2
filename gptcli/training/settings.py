"""What a user can ask of a training run, from flags or from YAML. None means "work it out"."""

import difflib
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, get_args

import yaml

from gptcli.errors import UsageError
from gptcli.text.reading import read_text

Preset = Literal["default", "gpt2", "microgpt"]
OptimizerName = Literal["muon", "adamw"]
PositionsName = Literal["rope", "learned", "sinusoidal", "none"]
PrecisionName = Literal["float32", "bfloat16"]
LARGEST_FILE = 2**20


@dataclass(frozen=True)
class TrainingSettings:
    corpus: list[str] | None = None
    val: str | None = None
    encoding: str | None = None
    field: str | None = None
    raw: bool | None = None
    allow_special: bool | None = None
    lines: bool | None = None
    answer_after: str | None = None
    source: str | None = None  # `from` in YAML, as on the command line
    lora: int | None = None
    tokenizer: str | None = None
    vocab_size: int | None = None
    preset: Preset | None = None
    positions: PositionsName | None = None
    layers: int | None = None
    heads: int | None = None
    width: int | None = None
    context: int | None = None
    batch: int | None = None
    steps: int | None = None
    time: float | None = None
    precision: PrecisionName | None = None
    optimizer: OptimizerName | None = None
    lr: float | None = None
    weight_decay: float | None = None
    dropout: float | None = None
    seed: int | None = None
    checkpoint_every: float | None = None
    snapshots: int | None = None

    def given(self) -> dict[str, Any]:
        """The settings that have a value, under the names that users write."""
        values = {_key(spec.name): getattr(self, spec.name) for spec in fields(self)}
        return {key: value for key, value in values.items() if value is not None}

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.given(), sort_keys=False, allow_unicode=True)


def parse_settings(values: Mapping[str, Any]) -> TrainingSettings:
    """Check each value. Numbers may arrive as text, so `lr: 1e-3` is one."""
    parsed = {}
    for written, value in values.items():
        if (key := str(written).replace("-", "_")) not in _READERS:
            near = difflib.get_close_matches(key, _READERS, 1, 0.5)
            hint = f"Did you mean {near[0]}?" if near else f"Known: {', '.join(_READERS)}."
            raise UsageError(f"{written!r} is not a training setting. {hint}")
        expected, read = _READERS[key]
        try:
            if value is not None:
                parsed["source" if key == "from" else key] = read(value)
        except ValueError, TypeError, KeyError, OverflowError:
            raise UsageError(f"{written} must be {expected}, not {str(value)[:40]!r}.") from None
    return TrainingSettings(**parsed)


def combine(file: Path | None, flags: Mapping[str, Any]) -> TrainingSettings:
    """Flags win. A length given as a flag replaces the file's, whether in steps or in time."""
    given = parse_settings(flags).given()
    from_file = read_settings(file).given() if file else {}
    if "steps" in given or "time" in given:
        from_file |= {"steps": None, "time": None}
    if given.get("tokenizer", from_file.get("tokenizer")) != from_file.get("tokenizer"):
        from_file["vocab_size"] = None
    return parse_settings(from_file | given)


def read_settings(path: Path) -> TrainingSettings:
    """Paths in the file mean what they would on the command line."""
    if path.is_file() and path.stat().st_size > LARGEST_FILE:
        raise UsageError(f"{path} is over 1 MB, which is too large for a settings file.")
    text, depth = read_text(path), 0
    try:
        for event in yaml.parse(text):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > 2:
                raise UsageError("settings are `name: value` lines, nested no deeper than a list.")
        root = yaml.compose(text)
        if not isinstance(root, yaml.MappingNode):
            raise UsageError("it holds no `name: value` lines.")
        values = {_scalar(key): _value(value) for key, value in root.value}
        if len({key.replace("-", "_") for key in values}) < len(root.value):
            raise UsageError("it gives one setting twice.")
        return parse_settings(values)
    except (yaml.YAMLError, UsageError) as error:
        raise UsageError(f"{path}: {' '.join(str(error).split())}") from None


def _value(node: yaml.Node) -> str | list[str] | None:
    if isinstance(node, yaml.SequenceNode):
        return [_scalar(item) for item in node.value]
    return None if node.tag.endswith(":null") else _scalar(node)


def _scalar(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise UsageError(f"line {node.start_mark.line + 1} should hold a plain value.")
    return str(node.value)


def _key(name: str) -> str:
    return "from" if name == "source" else name


Reader = tuple[str, Callable[[Any], Any]]  # what is expected, and how to read it


def _require(holds: bool, value: Any) -> Any:
    if not holds:
        raise ValueError
    return value


def _whole(low: int, high: int) -> Reader:
    return f"a whole number from {low} to {high:,}", lambda x: _require(
        low <= int(str(x)) <= high, int(x)
    )


def _number(expected: str, fits: Callable[[float], bool]) -> Reader:
    return expected, lambda x: _require(math.isfinite(float(x)) and fits(float(x)), float(x))


def _choice(options: Any) -> Reader:
    return f"one of {', '.join(get_args(options))}", lambda x: _require(x in get_args(options), x)


def _text(value: Any) -> str:
    return str(
        _require(
            isinstance(value, str | os.PathLike) and bool(value) and "\0" not in str(value), value
        )
    )


def _seconds(value: Any) -> float:
    number, unit = re.split(r"\s*(?=[a-z]*$)", str(value).strip(), maxsplit=1)
    seconds = float(number) * {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}[unit]
    return float(_require(0 < seconds < 1e8, seconds))


_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SWITCH: Reader = "true or false", lambda x: _BOOLEANS[str(x).lower()]
_DURATION = "a duration such as 60, 90s, 5m or 2h", _seconds
_READERS: dict[str, Reader] = {
    "corpus": (
        "a path or a list of paths",
        lambda x: list(map(_text, x if isinstance(x, list | tuple) else [x])),
    ),
    "val": ("a path", _text),
    "encoding": ("a name", _text),
    "field": ("a name", _text),
    "raw": _SWITCH,
    "allow_special": _SWITCH,
    "lines": _SWITCH,
    "answer_after": (
        "a mark within a line, such as =",
        lambda x: _require("\n" not in x, _text(x)),
    ),
    "from": ("a model", _text),
    "lora": _whole(0, 1024),
    "tokenizer": ("bpe, char, word or a model", _text),
    "vocab_size": _whole(3, 10**6),
    "preset": _choice(Preset),
    "positions": _choice(PositionsName),
    "layers": _whole(1, 1000),
    "heads": _whole(1, 1000),
    "width": _whole(2, 10**6),
    "context": _whole(1, 10**6),
    "batch": _whole(1, 10**6),
    "steps": _whole(1, 10**9),
    "time": _DURATION,
    "precision": _choice(PrecisionName),
    "optimizer": _choice(OptimizerName),
    "lr": _number("a number above 0", lambda x: x > 0),
    "weight_decay": _number("a number, 0 or more", lambda x: x >= 0),
    "dropout": _number("at least 0 and below 1", lambda x: 0 <= x < 1),
    "seed": _whole(0, 2**63),
    "checkpoint_every": _DURATION,
    "snapshots": _whole(0, 1000),
}
