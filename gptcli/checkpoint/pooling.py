"""How a sentence-transformers model turns its tokens' vectors into one."""

from dataclasses import dataclass

from gptcli.checkpoint.folder import Folder
from gptcli.errors import GptError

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
    trained_length: int | None = None


def read_pooling(folder: Folder) -> Pooling | None:
    """None for a model that is not a sentence model."""
    if (
        folder.path.parent.name == "snapshots"
        and folder.json("config.json")["model_type"] == "bert"
    ):
        from gptcli.checkpoint.hub import add_sentence_files

        add_sentence_files(folder)
    if not (modules := folder.json("modules.json", list)):
        return None
    steps = [str(m.get("type") if isinstance(m, dict) else m).rsplit(".")[-1] for m in modules]
    if unknown := set(steps) - {"Transformer", "Pooling", "Normalize"}:
        raise GptError(f"This sentence model has a {unknown.pop()} step, which is not supported.")
    folder.checked("1_Pooling/config.json")
    pooling, reading = (
        folder.json("1_Pooling/config.json"),
        folder.json("sentence_bert_config.json"),
    )
    modes = pooling.get("pooling_mode") or [m for key, m in _OLDER_KEYS.items() if pooling.get(key)]
    length = reading.get("max_seq_length")
    return Pooling(
        tuple(map(str, modes if isinstance(modes, list) else [modes])) or ("mean",),
        "Normalize" in steps,
        bool(reading.get("do_lower_case")),
        length if isinstance(length, int) else None,
    )
