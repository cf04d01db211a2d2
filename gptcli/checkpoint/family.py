"""What a model family's table holds. The tables are in families.py and encoders.py."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gptcli.errors import GptError
from gptcli.model.config import Config

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Family:
    model_type: str
    architecture: str
    # Our config field → (their key, the default in transformers). None: derived from the rest.
    keys: Mapping[str, tuple[str, Any]]
    features: Mapping[str, Any]  # our fields that are the same for the whole family
    # Our weight → theirs. Several of theirs are stacked into one of ours. {} is the layer.
    tensors: Mapping[str, str | tuple[str, ...]]
    prefix: str = ""  # before each name but the output head's; a checkpoint may leave it off
    other_prefixes: tuple[str, ...] = ()  # that it may have instead
    section: str = ""  # the part of config.json about text, in a model that also takes pictures
    unused: str = r"rotary_emb\.inv_freq"  # tensors that play no part in what we compute
    only: Mapping[str, Any] = field(default_factory=dict)  # keys of which we run just one value
    synonyms: Mapping[str, str] = field(default_factory=dict)  # other spellings of their keys
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of keys that are not in `keys`
    rope_keys: tuple[str, str, float] = ("rope_theta", "partial_rotary_factor", 1.0)
    partial_rope: bool = False
    # What the keys cannot say one to one: (config.json, our fields so far) → more of our fields.
    derived: Callable[[Settings, Settings], Settings] = lambda settings, fields: {}
    written: Callable[[Config], Settings] = lambda config: {}  # the inverse: more of their keys
    transposed: bool = False  # the blocks' matrices are stored [in, out]
    gain_offset: float = 0.0  # a norm's gain is its stored weight plus this
    qkv_by_head: bool = False  # rows run q, k, v of head 0, then of head 1, ...


def sizes(
    vocab: int, context: int, layers: int, width: int, heads: int, mlp: int
) -> dict[str, tuple[str, Any]]:
    return {
        "vocab_size": ("vocab_size", vocab),
        "context": ("max_position_embeddings", context),
        "layers": ("num_hidden_layers", layers),
        "width": ("hidden_size", width),
        "heads": ("num_attention_heads", heads),
        "mlp_width": ("intermediate_size", mlp),
    }


BIASES = {"qkv_bias": True, "out_bias": True, "mlp_bias": True}


def refuse(key: str, value: object) -> NoReturn:
    raise GptError(
        f"config.json sets {key} to {str(value)[:60]}, which changes the arithmetic "
        "in a way that gpt does not implement."
    )
