"""How a sentence-transformers model turns its tokens' vectors into one."""

from dataclasses import dataclass
from typing import Any

from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.locate import ALIASES
from gptcli.errors import GptError

_FILES = (
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
)
_OLDER_KEYS = {  # in the order in which several modes are joined
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...] = ("mean",)
    normalize: bool = False
    lower_case: bool = False
    longest: int | None = None  # tokens
    prompt: str = ""  # before each text
    pools_prompt: bool = True
    width: int | None = None  # of the first numbers, which are all that is kept


def read_pooling(folder: Folder) -> Pooling | None:
    """None for a model that is not a sentence model."""
    if folder.path.parent.name == "snapshots":
        from gptcli.checkpoint.hub import add_sentence_files, repository_of

        name = repository_of(folder)
        if name and (name.startswith("sentence-") or name not in ALIASES.values()):
            add_sentence_files(folder)
    if not (modules := folder.json("modules.json", list)):
        return None
    steps = [str(m.get("type") if isinstance(m, dict) else m).rsplit(".")[-1] for m in modules]
    if unknown := set(steps) - {"Transformer", "Pooling", "Normalize"}:
        raise _unsupported(f"has a {unknown.pop()} step")
    folder.checked("1_Pooling/config.json")
    pooling, reading, whole, tokenizer = map(folder.json, _FILES)
    has_template = folder.has("chat_template.jinja") or bool(tokenizer.get("chat_template"))
    if "message" in (reading.get("modality_config") or ["message"] * has_template):
        raise _unsupported("reads each text through a chat template")
    for key in ("processing_kwargs", "query_expansion"):
        if reading.get(key):
            raise _unsupported(f"sets {key}")
    prompts, prompt_name = whole.get("prompts") or {}, whole.get("default_prompt_name")
    if prompt_name and not isinstance(prompts.get(prompt_name), str):
        raise GptError(f"This sentence model's default prompt, {prompt_name!r}, is missing.")
    modes = pooling.get("pooling_mode") or [m for key, m in _OLDER_KEYS.items() if pooling.get(key)]
    return Pooling(
        tuple(map(str, modes if isinstance(modes, list) else [modes])) or ("mean",),
        "Normalize" in steps,
        bool(reading.get("do_lower_case")),
        _count(reading.get("max_seq_length")) or _count(tokenizer.get("model_max_length")),
        prompts[prompt_name] if prompt_name else "",
        bool(pooling.get("include_prompt", True)),
        _count(whole.get("truncate_dim")),
    )


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _unsupported(what: str) -> GptError:
    return GptError(f"This sentence model {what}, which is not supported.")
