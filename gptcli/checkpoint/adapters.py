"""LoRA adapters in peft's layout: reading one onto its base model, and writing ours."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from gptcli.arrays import Array
from gptcli.checkpoint.configs import write_config
from gptcli.checkpoint.family import Family
from gptcli.checkpoint.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Folder
from gptcli.checkpoint.tensors import Stored, open_tensors, refuse_pickle, write_tensors
from gptcli.checkpoint.weights import their_rows, usual_name
from gptcli.engine.ops import matmul
from gptcli.errors import GptError
from gptcli.model.transformer import Transformer

_PREFIX = "base_model.model."
_PART = re.compile(r"(.+)\.lora_(?:embedding_)?(A|B|magnitude_vector)(?:\.weight|(?<=B)(\.bias))?")
# These decide which tensors are saved, and with what first values. The file shows the outcome.
_SETTLED = {
    *("r", "rank_pattern", "target_modules", "exclude_modules", "layers_to_transform"),
    *("layers_pattern", "modules_to_save", "bias", "lora_bias", "use_dora", "fan_in_fan_out"),
    *("lora_dropout", "inference_mode", "auto_mapping", "peft_version", "eva_config"),
    *("megatron_core", "qalora_group_size", "runtime_config", "base_model_name_or_path"),
}
_IMPLEMENTED = {"lora_alpha", "alpha_pattern", "use_rslora", "ensure_weight_tying"}
_ONLY: dict[str, list[Any]] = {  # any other key must be unset
    "peft_type": ["LORA"],
    "task_type": [None, "CAUSAL_LM", "FEATURE_EXTRACTION"],
    "revision": [None, "main"],
    # The others, such as PiSSA, also change the base model's weights.
    "init_lora_weights": [True, False, "gaussian", "eva", "orthogonal"],
}


@dataclass(frozen=True)
class _Merged:
    """A tensor with its update, worked out each time that it is read."""

    shape: tuple[int, ...]
    array: Callable[[], Array]
    dtype: str = "F32"

    @property
    def size(self) -> int:
        return 4 * math.prod(self.shape)


def with_adapter(
    family: Family, is_tied: bool, base: Mapping[str, Stored], folder: Folder
) -> dict[str, Stored]:
    """The base model's tensors, as the adapter in this folder changes them."""
    settings = _settings(folder)
    if not folder.has(ADAPTER_WEIGHTS):
        refuse_pickle(str(folder.path), [file.name for file in folder.path.iterdir()])
    table, head = (family.tensors.get(name, name) for name in ("embed", "unembed"))
    tensors = {usual_name(family, name): tensor for name, tensor in base.items()}
    replaced: dict[str, Stored] = {}
    updates: dict[str, dict[str, Stored]] = {}  # by module, as peft names it
    for name, tensor in open_tensors(folder.checked(ADAPTER_WEIGHTS)).items():
        name = re.sub(r"\.(base_layer|modules_to_save)\b", "", name.removeprefix(_PREFIX))
        name = re.sub(r"^lm_head\b", str(head), name)
        if part := _PART.fullmatch(name):
            updates.setdefault(part[1], {})[part[3] or part[2]] = tensor
        else:
            replaced[usual_name(family, name)] = tensor

    ends = [f"{table}.weight", f"{head}.weight"]
    touched = {*replaced, *(f"{usual_name(family, module)}.weight" for module in updates)}
    if is_tied and touched & {*ends} and (shared := tensors.get(ends[0]) or tensors.get(ends[1])):
        tensors |= dict.fromkeys(ends, shared)  # a change to one of the two unties them
    for name, whole in replaced.items():
        _target(tensors, name, whole.shape)
    tensors |= replaced
    for module, parts in updates.items():
        name = usual_name(family, module)
        is_table = "embed" in family.tensors and name in (table, family.tensors.get("pos_embed"))
        tensors |= _updated(tensors, name, parts, _scale(settings, module, parts), is_table, family)
    if is_tied and settings.get("ensure_weight_tying") and len(changed := touched & {*ends}) == 1:
        tensors |= dict.fromkeys(ends, tensors[changed.pop()])
    return tensors


def _updated(
    tensors: Mapping[str, Stored],
    module: str,
    parts: Mapping[str, Stored],
    scale: float,
    is_table: bool,
    family: Family,
) -> dict[str, Stored]:
    a, b, magnitude = parts["A"], parts["B"], parts.get("magnitude_vector")
    is_transposed = is_table or (family.transposed and bool(re.search(r"\.\d+\.", module)))
    shape = (b.shape[0], a.shape[1])[:: -1 if is_transposed else 1]
    stored = _target(tensors, f"{module}.weight", shape)

    def weight() -> Array:
        update = matmul(_floats(b), _floats(a)) * np.float32(scale)  # [out, in]
        whole: Array = update + (_floats(stored).T if is_transposed else _floats(stored))
        if magnitude:  # DoRA learns each row's length apart from its direction
            whole *= (_floats(magnitude).ravel() / np.linalg.norm(whole, axis=1))[:, None]
        return np.ascontiguousarray(whole.T) if is_transposed else whole

    def bias(own: Stored, added: Stored) -> Array:
        return _floats(own) + _floats(added) * np.float32(scale)

    if magnitude and math.prod(magnitude.shape) != b.shape[0]:
        raise GptError(f"The adapter's magnitudes do not fit {module}.")
    found: dict[str, Stored] = {f"{module}.weight": _Merged(shape, weight)}
    if added := parts.get(".bias"):
        own = _target(tensors, f"{module}.bias", added.shape)
        found[f"{module}.bias"] = _Merged(added.shape, partial(bias, own, added))
    return found


def _scale(settings: Mapping[str, Any], module: str, parts: Mapping[str, Stored]) -> float:
    shapes = [parts[name].shape if name in parts else () for name in "AB"]
    if any(len(shape) != 2 for shape in shapes) or not 0 < shapes[0][0] == shapes[1][1]:
        raise GptError(f"The adapter lacks a matching A and B for {module}.")
    patterns = (settings.get("alpha_pattern") or {}).items()
    own = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
    alpha, rank = next(own, settings.get("lora_alpha", 8)), shapes[0][0]
    return float(alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank))


def _settings(folder: Folder) -> dict[str, Any]:
    settings: dict[str, Any] = folder.json(ADAPTER_CONFIG)
    for key, value in settings.items():
        if key not in _SETTLED | _IMPLEMENTED and value not in _ONLY.get(
            key, [None, False, {}, []]
        ):
            _refuse(key, value)
    patterns = settings.get("alpha_pattern") or {}
    if not isinstance(patterns, dict) or not all(map(_is_quick_pattern, patterns)):
        _refuse("alpha_pattern", patterns)
    for alpha in (settings.get("lora_alpha", 8), *patterns.values()):
        if not (isinstance(alpha, int | float) and math.isfinite(alpha)):
            _refuse("lora_alpha", alpha)
    return settings


def _is_quick_pattern(pattern: str) -> bool:
    """Repeats within repeats could keep a match going for years."""
    try:
        re.compile(f"({pattern})")
    except re.error:
        return False
    return not re.search(r"\)[*+{]", pattern) and len(re.findall("[*+?{]", pattern)) <= 4


def _target(tensors: Mapping[str, Stored], name: str, shape: tuple[int, ...]) -> Stored:
    if name not in tensors:
        raise GptError(f"The adapter changes {name}, which its base model does not have.")
    if tensors[name].shape != shape:
        raise GptError(
            f"The adapter needs {name} to be {list(shape)}, and in its base model it is "
            f"{list(tensors[name].shape)}."
        )
    return tensors[name]


def _floats(tensor: Stored) -> Array:
    return tensor.array().astype(np.float32)


def _refuse(key: str, value: object) -> NoReturn:
    raise GptError(
        f"{ADAPTER_CONFIG} sets {key} to {str(value)[:60]}, which gpt does not implement. "
        "Merge the adapter with peft's merge_and_unload(), and open the result."
    )


def write_adapter(path: Path, model: Transformer, base: str) -> None:
    """Where one of our matrices is several of theirs, each gets the one A and its rows of B."""
    family, tensors, modules = write_config(model.config)[0], dict[str, Array](), set[str]()
    for module in (name.removesuffix(".lora_a") for name in model.weights if "lora_a" in name):
        a, b = (model.weights[f"{module}.lora_{part}"] for part in "ab")
        for name, rows in their_rows(family, model.config, f"{module}.weight", b).items():
            theirs = name.removesuffix(".weight")
            tensors |= {
                f"{_PREFIX}{theirs}.lora_A.weight": a,
                f"{_PREFIX}{theirs}.lora_B.weight": rows,
            }
            modules.add(theirs.rpartition(".")[2])
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": len(a),
        "lora_alpha": len(a),  # so the update is B·A as it stands
        "target_modules": sorted(modules),
        "fan_in_fan_out": family.transposed,
        "inference_mode": True,
    }
    (path / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2) + "\n")
    write_tensors(path / ADAPTER_WEIGHTS, tensors)
