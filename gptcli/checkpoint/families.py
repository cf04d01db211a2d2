"""Model families as tables, used both to load and to save. A new family is one more entry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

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
    qkv_by_head: bool = False  # rows run q, k, v of head 0, then of head 1, ...


def _sizes(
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


_BIASES = {"qkv_bias": True, "out_bias": True, "mlp_bias": True}
_ATTENTION_BIAS = {"qkv_bias": ("attention_bias", False), "out_bias": ("attention_bias", False)}
_LLAMA_KEYS = {
    "kv_heads": ("num_key_value_heads", None),
    "head_width": ("head_dim", None),
    "activation": ("hidden_act", "silu"),
    "norm_eps": ("rms_norm_eps", 1e-6),
    "tied": ("tie_word_embeddings", False),
}

LLAMA = Family(
    "llama",
    "LlamaForCausalLM",
    keys=_sizes(32000, 2048, 32, 4096, 32, 11008)
    | _LLAMA_KEYS
    | _ATTENTION_BIAS
    | {"mlp_bias": ("mlp_bias", False)},
    features={"gated": True},
    prefix="model.",
    tensors={
        "embed": "embed_tokens",
        "blocks.{}.ln1": "layers.{}.input_layernorm",
        "blocks.{}.attn.qkv": tuple(f"layers.{{}}.self_attn.{part}_proj" for part in "qkv"),
        "blocks.{}.attn.q_norm": "layers.{}.self_attn.q_norm",
        "blocks.{}.attn.k_norm": "layers.{}.self_attn.k_norm",
        "blocks.{}.attn.out": "layers.{}.self_attn.o_proj",
        "blocks.{}.ln2": "layers.{}.post_attention_layernorm",
        "blocks.{}.mlp.up": ("layers.{}.mlp.gate_proj", "layers.{}.mlp.up_proj"),
        "blocks.{}.mlp.down": "layers.{}.mlp.down_proj",
        "ln_final": "norm",
        "unembed": "lm_head",
    },
    only={"rope_interleaved": False},
)

# Llama with an ungated ReLU² MLP.
ARCEE = replace(
    LLAMA,
    model_type="arcee",
    architecture="ArceeForCausalLM",
    keys={
        **LLAMA.keys,
        **_sizes(32000, 4096, 32, 2560, 32, 18432),
        "activation": ("hidden_act", "relu2"),
        "norm_eps": ("rms_norm_eps", 1e-5),
    },
    features={},
    tensors={**LLAMA.tensors, "blocks.{}.mlp.up": "layers.{}.mlp.up_proj"},
)

QWEN2 = replace(
    LLAMA,
    model_type="qwen2",
    architecture="Qwen2ForCausalLM",
    keys=_sizes(151936, 32768, 32, 4096, 32, 22016)
    | _LLAMA_KEYS
    | {"kv_heads": ("num_key_value_heads", 32)},
    features={"gated": True, "qkv_bias": True},
    defaults={"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28},
)

QWEN3 = replace(
    QWEN2,
    model_type="qwen3",
    architecture="Qwen3ForCausalLM",
    keys={**QWEN2.keys, **_ATTENTION_BIAS, "head_width": ("head_dim", 128)},
    features={"gated": True, "qk_norm": True},
)

GPT2 = Family(
    "gpt2",
    "GPT2LMHeadModel",
    keys={
        "vocab_size": ("vocab_size", 50257),
        "context": ("n_positions", 1024),
        "layers": ("n_layer", 12),
        "width": ("n_embd", 768),
        "heads": ("n_head", 12),
        "mlp_width": ("n_inner", None),
        "activation": ("activation_function", "gelu_new"),
        "norm_eps": ("layer_norm_epsilon", 1e-5),
        "tied": ("tie_word_embeddings", True),
        "scale_by_width": ("scale_attn_weights", True),
        "scale_by_depth": ("scale_attn_by_inverse_layer_idx", False),
    },
    synonyms={
        "max_position_embeddings": "n_positions",
        "num_hidden_layers": "n_layer",
        "hidden_size": "n_embd",
        "num_attention_heads": "n_head",
    },
    features={"positions": "learned", "norm": "layer", **_BIASES},
    prefix="transformer.",
    tensors={
        "embed": "wte",
        "pos_embed": "wpe",
        "blocks.{}.ln1": "h.{}.ln_1",
        "blocks.{}.attn.qkv": "h.{}.attn.c_attn",
        "blocks.{}.attn.out": "h.{}.attn.c_proj",
        "blocks.{}.ln2": "h.{}.ln_2",
        "blocks.{}.mlp.up": "h.{}.mlp.c_fc",
        "blocks.{}.mlp.down": "h.{}.mlp.c_proj",
        "ln_final": "ln_f",
        "unembed": "lm_head",
    },
    unused=r"\.attn\.(masked_)?bias$",  # a stored causal mask
    transposed=True,
)

GPT_NEOX = Family(
    "gpt_neox",
    "GPTNeoXForCausalLM",
    keys={
        **_sizes(50432, 2048, 44, 6144, 64, 24576),
        "activation": ("hidden_act", "gelu"),
        "norm_eps": ("layer_norm_eps", 1e-5),
        "tied": ("tie_word_embeddings", False),
        "parallel": ("use_parallel_residual", True),
        "qkv_bias": ("attention_bias", True),
        "out_bias": ("attention_bias", True),
    },
    features={"norm": "layer", "mlp_bias": True},
    prefix="gpt_neox.",
    tensors={
        "embed": "embed_in",
        "blocks.{}.ln1": "layers.{}.input_layernorm",
        "blocks.{}.attn.qkv": "layers.{}.attention.query_key_value",
        "blocks.{}.attn.out": "layers.{}.attention.dense",
        "blocks.{}.ln2": "layers.{}.post_attention_layernorm",
        "blocks.{}.mlp.up": "layers.{}.mlp.dense_h_to_4h",
        "blocks.{}.mlp.down": "layers.{}.mlp.dense_4h_to_h",
        "ln_final": "final_layer_norm",
        "unembed": "embed_out",
    },
    unused=r"\.attention\.(masked_)?bias$|rotary_emb\.inv_freq",
    rope_keys=("rotary_emb_base", "rotary_pct", 0.25),
    partial_rope=True,
    qkv_by_head=True,
)

BERT = Family(
    "bert",
    "BertModel",
    keys={
        **_sizes(30522, 512, 12, 768, 12, 3072),
        "activation": ("hidden_act", "gelu"),
        "mlm_activation": ("hidden_act", "gelu"),
        "norm_eps": ("layer_norm_eps", 1e-12),
        "tied": ("tie_word_embeddings", True),
        "token_types": ("type_vocab_size", 2),
    },
    features={
        "causal": False,
        "positions": "learned",
        "norm": "layer",
        "post_norm": True,
        "embed_norm": True,
        "final_norm": False,
        **_BIASES,
    },
    prefix="bert.",
    tensors={
        "embed": "embeddings.word_embeddings",
        "pos_embed": "embeddings.position_embeddings",
        "type_embed": "embeddings.token_type_embeddings",
        "ln_embed": "embeddings.LayerNorm",
        "blocks.{}.attn.qkv": tuple(
            f"encoder.layer.{{}}.attention.self.{part}" for part in ("query", "key", "value")
        ),
        "blocks.{}.attn.out": "encoder.layer.{}.attention.output.dense",
        "blocks.{}.ln1": "encoder.layer.{}.attention.output.LayerNorm",
        "blocks.{}.mlp.up": "encoder.layer.{}.intermediate.dense",
        "blocks.{}.mlp.down": "encoder.layer.{}.output.dense",
        "blocks.{}.ln2": "encoder.layer.{}.output.LayerNorm",
        "mlm.dense": "cls.predictions.transform.dense",
        "mlm.ln": "cls.predictions.transform.LayerNorm",
        "unembed": "cls.predictions.decoder",
    },
    # Other tasks' heads, and stored ranges of numbers.
    unused=r"^(pooler|cls|lm_head|(pre_)?classifier|qa_outputs)\.|(position|token_type)_ids$",
    only={"position_embedding_type": "absolute", "is_decoder": False},
)


def _after_padding(padding_id: int, fields: Settings) -> Settings:
    """Positions count from after the padding token's id, so the table's first rows are spare."""
    return {"first_position": padding_id + 1, "context": fields["context"] - padding_id - 1}


ROBERTA = replace(
    BERT,
    model_type="roberta",
    architecture="RobertaModel",
    keys={name: key for name, key in BERT.keys.items() if name != "mlm_activation"}
    | {"vocab_size": ("vocab_size", 50265)},
    prefix="roberta.",
    tensors={
        **BERT.tensors,
        "mlm.dense": "lm_head.dense",
        "mlm.ln": "lm_head.layer_norm",
        "unembed": "lm_head.decoder",
    },
    derived=lambda settings, fields: _after_padding(settings.get("pad_token_id", 1), fields),
    written=lambda config: {
        "pad_token_id": config.first_position - 1,
        "max_position_embeddings": config.first_position + config.context,
    },
)

XLM_ROBERTA = replace(
    ROBERTA,
    model_type="xlm-roberta",
    architecture="XLMRobertaModel",
    keys={**ROBERTA.keys, "vocab_size": ("vocab_size", 30522)},
)

CAMEMBERT = replace(XLM_ROBERTA, model_type="camembert", architecture="CamembertModel")

MPNET = replace(
    ROBERTA,
    model_type="mpnet",
    architecture="MPNetModel",
    keys={name: key for name, key in ROBERTA.keys.items() if name != "token_types"}
    | {"vocab_size": ("vocab_size", 30527)},
    features={**BERT.features, "distance_buckets": 32},
    prefix="mpnet.",
    tensors={
        **ROBERTA.tensors,
        "distance_bias": "encoder.relative_attention_bias",
        "blocks.{}.attn.qkv": tuple(f"encoder.layer.{{}}.attention.attn.{part}" for part in "qkv"),
        "blocks.{}.attn.out": "encoder.layer.{}.attention.attn.o",
        "blocks.{}.ln1": "encoder.layer.{}.attention.LayerNorm",
    },
    only={"relative_attention_num_buckets": 32},
    derived=lambda settings, fields: _after_padding(1, fields),  # whatever pad_token_id says
)

DISTILBERT = Family(
    "distilbert",
    "DistilBertModel",
    keys={
        "vocab_size": ("vocab_size", 30522),
        "context": ("max_position_embeddings", 512),
        "layers": ("n_layers", 6),
        "width": ("dim", 768),
        "heads": ("n_heads", 12),
        "mlp_width": ("hidden_dim", 3072),
        "activation": ("activation", "gelu"),
        "mlm_activation": ("activation", "gelu"),
        "tied": ("tie_word_embeddings", True),
    },
    synonyms={
        "num_hidden_layers": "n_layers",
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
    },
    features={**BERT.features, "norm_eps": 1e-12},
    prefix="distilbert.",
    tensors={
        "embed": "embeddings.word_embeddings",
        "pos_embed": "embeddings.position_embeddings",  # sinusoidal ones are stored too
        "ln_embed": "embeddings.LayerNorm",
        "blocks.{}.attn.qkv": tuple(f"transformer.layer.{{}}.attention.{x}_lin" for x in "qkv"),
        "blocks.{}.attn.out": "transformer.layer.{}.attention.out_lin",
        "blocks.{}.ln1": "transformer.layer.{}.sa_layer_norm",
        "blocks.{}.mlp.up": "transformer.layer.{}.ffn.lin1",
        "blocks.{}.mlp.down": "transformer.layer.{}.ffn.lin2",
        "blocks.{}.ln2": "transformer.layer.{}.output_layer_norm",
        "mlm.dense": "vocab_transform",
        "mlm.ln": "vocab_layer_norm",
        "unembed": "vocab_projector",
    },
    unused=BERT.unused,
)

# Any shape that no stock class expresses. Its config and its tensors keep our own names.
OURS = Family("gptcli", "GptcliModel", keys={}, features={}, tensors={})

_DECODERS = GPT2, LLAMA, ARCEE, QWEN2, QWEN3, GPT_NEOX
_ENCODERS = BERT, ROBERTA, XLM_ROBERTA, CAMEMBERT, DISTILBERT, MPNET
FAMILIES = {family.model_type: family for family in (*_DECODERS, *_ENCODERS, OURS)}

ACTIVATION_NAMES = {  # theirs → ours; the first for each is the one that we write
    "relu": "relu",
    "relu2": "relu2",
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
