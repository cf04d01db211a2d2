"""How a sentence-transformers model turns its tokens' vectors into one."""

from dataclasses import dataclass, field
from typing import Any

from gptcli.checkpoint.dense import Dense, read_dense
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.locate import ALIASES
from gptcli.errors import GptError, UsageError
lazy from gptcli.checkpoint.hub import add_sentence_files, repository_of

_FILES = (
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
)
_DOCUMENT_PROMPTS = "document", "passage", "corpus"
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
    prompt: str = ""  # before each text, unless another is asked for
    pools_prompt: bool = True
    width: int | None = None  # of the first numbers, which are all that is kept
    prompts: dict[str, str] = field(default_factory=dict)  # by name
    dense: tuple[Dense, ...] = ()  # after pooling, and before normalising

    def prompt_named(self, name: str | None) -> str:
        """Any model may be asked for "query" or "document". Most have neither, and get none."""
        if name is None:
            return self.prompt
        if name not in (known := dict.fromkeys(["query", "document", *self.prompts])):
            raise UsageError(f"This model has no prompt {name!r}. It has: {', '.join(known)}.")
        spellings = _DOCUMENT_PROMPTS if name == "document" else (name,)
        return next(filter(None, map(self.prompts.get, spellings)), "")


def read_pooling(folder: Folder) -> Pooling | None:
    """None for a model that is not a sentence model."""
    if folder.path.parent.name == "snapshots":
        name = repository_of(folder)
        if name and (name.startswith("sentence-") or name not in ALIASES.values()):
            add_sentence_files(folder)
    if not (modules := folder.json("modules.json", list)):
        return None
    steps = [str(m.get("type") if isinstance(m, dict) else m).rsplit(".")[-1] for m in modules]
    if unknown := set(steps) - {"Transformer", "Pooling", "Dense", "Normalize"}:
        raise _unsupported(f"has a {unknown.pop()} step")
    dense = [m for m, step in zip(modules, steps, strict=True) if step == "Dense"]
    if dense and steps[1 : 2 + len(dense)] != ["Pooling", *["Dense"] * len(dense)]:
        raise _unsupported(f"has its steps in the order {', '.join(steps)}")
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
        {name: text for name, text in prompts.items() if isinstance(text, str)},
        tuple(
            read_dense(folder, step.get("path") if isinstance(step, dict) else None)
            for step in dense
        ),
    )


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _unsupported(what: str) -> GptError:
    return GptError(f"This sentence model {what}, which is not supported.")
