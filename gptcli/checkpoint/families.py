"""Model families as tables, used both to load and to save. A new family is one more entry."""

import math
from dataclasses import replace

from gptcli.checkpoint.encoders import BERT, CAMEMBERT, DISTILBERT, MPNET, ROBERTA, XLM_ROBERTA
from gptcli.checkpoint.family import BIASES, Family, Settings, sizes
from gptcli.checkpoint.layer_patterns import read_pattern, read_window, window_keys
from gptcli.checkpoint.rope_keys import read_two_ropes, two_ropes_keys
from gptcli.model.config import Config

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
    keys=sizes(32000, 2048, 32, 4096, 32, 11008)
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
        **sizes(32000, 4096, 32, 2560, 32, 18432),
        "activation": ("hidden_act", "relu2"),
        "norm_eps": ("rms_norm_eps", 1e-5),
    },
    features={},
    tensors={**LLAMA.tensors, "blocks.{}.mlp.up": "layers.{}.mlp.up_proj"},
)


def _qwen_window(settings: Settings, fields: Settings) -> Settings:
    if not settings["use_sliding_window"]:
        return {"window": 0}
    return read_window(settings, fields, lambda layer: layer >= settings["max_window_layers"])


QWEN2 = replace(
    LLAMA,
    model_type="qwen2",
    architecture="Qwen2ForCausalLM",
    keys=sizes(151936, 32768, 32, 4096, 32, 22016)
    | _LLAMA_KEYS
    | {"kv_heads": ("num_key_value_heads", 32)},
    features={"gated": True, "qkv_bias": True},
    defaults={"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28},
    derived=_qwen_window,
    written=lambda config: (
        {**window_keys(config), "use_sliding_window": True} if config.window else {}
    ),
)

QWEN3 = replace(
    QWEN2,
    model_type="qwen3",
    architecture="Qwen3ForCausalLM",
    keys={**QWEN2.keys, **_ATTENTION_BIAS, "head_width": ("head_dim", 128)},
    features={"gated": True, "qk_norm": True},
)


def _mistral_keys(config: Config) -> Settings:
    """With `layer_types`, transformers would open it as another class."""
    keys = window_keys(config)
    return {"sliding_window": keys["sliding_window"]} if all(config.window_layers) else keys


# Llama with no biases, and a sliding window in every layer.
MISTRAL = replace(
    LLAMA,
    model_type="mistral",
    architecture="MistralForCausalLM",
    keys=sizes(32000, 131072, 32, 4096, 32, 14336)
    | _LLAMA_KEYS
    | {"kv_heads": ("num_key_value_heads", 8)},
    defaults={"sliding_window": 4096},
    derived=lambda settings, fields: read_window(settings, fields, lambda layer: True),
    written=_mistral_keys,
)


def _smollm3_fields(settings: Settings, fields: Settings) -> Settings:
    def has_rope(layer: int) -> bool:
        if (listed := settings.get("no_rope_layers")) is not None:  # despite its name, 1 is RoPE
            return bool(listed[layer])
        return bool((layer + 1) % settings["no_rope_layer_interval"])

    def slides(layer: int) -> bool:
        return bool(settings.get("use_sliding_window")) and not has_rope(layer)

    rope_layers = read_pattern(fields["layers"], has_rope)
    return {"rope_layers": rope_layers, **read_window(settings, fields, slides)}


# Llama with no positions in every fourth layer.
SMOLLM3 = replace(
    LLAMA,
    model_type="smollm3",
    architecture="SmolLM3ForCausalLM",
    keys={
        **LLAMA.keys,
        **sizes(128256, 32768, 36, 2048, 16, 11008),
        "kv_heads": ("num_key_value_heads", 4),
        "tied": ("tie_word_embeddings", True),
    },
    defaults={"rope_theta": 2e6, "no_rope_layer_interval": 4},
    derived=_smollm3_fields,
    written=lambda config: {
        **window_keys(config),
        "use_sliding_window": bool(config.window),
        "no_rope_layers": [int(bool(config.rope_of(layer))) for layer in range(config.layers)],
        "pad_token_id": None,  # the default may be past the end of the vocabulary
    },
)

# Here post_attention_layernorm is what it says. Llama's is the norm before the MLP.
_OUTPUT_NORMS = {
    "blocks.{}.ln1_post": "layers.{}.post_attention_layernorm",
    "blocks.{}.ln2": "layers.{}.pre_feedforward_layernorm",
    "blocks.{}.ln2_post": "layers.{}.post_feedforward_layernorm",
}

OLMO2 = replace(
    LLAMA,
    model_type="olmo2",
    architecture="Olmo2ForCausalLM",
    keys=sizes(50304, 2048, 32, 4096, 32, 11008)
    | _LLAMA_KEYS
    | _ATTENTION_BIAS
    | {"norm_eps": ("rms_norm_eps", 1e-5)},
    features={
        "gated": True,
        "output_norm": True,
        "input_norm": False,
        "qk_norm": True,
        "qk_norm_across_heads": True,
    },
    tensors={**LLAMA.tensors, **_OUTPUT_NORMS},
    written=lambda config: {"pad_token_id": None},
)


def _gemma_fields(settings: Settings, fields: Settings, period: int) -> Settings:
    """Of each `period` layers, only the last sees the whole text."""
    if not (score_width := settings["query_pre_attn_scalar"]):
        raise ValueError("query_pre_attn_scalar must be above 0.")
    return {
        "embed_scale": math.sqrt(fields["width"]),
        "score_width": 0.0 if score_width == fields["head_width"] else score_width,
        "score_cap": settings.get("attn_logit_softcapping") or 0.0,
        "logit_cap": settings.get("final_logit_softcapping") or 0.0,
        **read_window(settings, fields, lambda layer: bool((layer + 1) % period)),
    }


def _gemma_keys(config: Config) -> Settings:
    return {
        "query_pre_attn_scalar": config.score_width or config.head_width,
        "attn_logit_softcapping": float(config.score_cap) or None,
        "final_logit_softcapping": float(config.logit_cap) or None,
        **window_keys(config),
        "sliding_window": config.window or config.context,  # transformers wants one, used or not
    }


GEMMA2 = replace(
    LLAMA,
    model_type="gemma2",
    architecture="Gemma2ForCausalLM",
    keys={
        **sizes(256000, 8192, 26, 2304, 8, 9216),
        **_LLAMA_KEYS,
        **_ATTENTION_BIAS,
        "kv_heads": ("num_key_value_heads", 4),
        "head_width": ("head_dim", 256),
        "activation": ("hidden_activation", "gelu_pytorch_tanh"),
        "tied": ("tie_word_embeddings", True),
    },
    features={"gated": True, "output_norm": True},
    tensors={**LLAMA.tensors, **_OUTPUT_NORMS},
    gain_offset=1.0,
    only={"use_bidirectional_attention": False},
    defaults={
        "sliding_window": 4096,
        "query_pre_attn_scalar": 256,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    },
    derived=lambda settings, fields: _gemma_fields(settings, fields, 2),
    written=_gemma_keys,
)


def _gemma3_fields(settings: Settings, fields: Settings) -> Settings:
    found = _gemma_fields(settings, fields, settings["sliding_window_pattern"])
    rope, local_rope = read_two_ropes(settings, fields["context"])
    return {**found, "rope": rope, "local_rope": local_rope if found["window"] else None}


GEMMA3_TEXT = replace(
    GEMMA2,
    model_type="gemma3_text",
    architecture="Gemma3ForCausalLM",
    keys={**GEMMA2.keys, **sizes(262208, 131072, 26, 2304, 8, 9216)},
    features={**GEMMA2.features, "qk_norm": True},
    only={**GEMMA2.only, "attn_logit_softcapping": None},  # transformers reads it, but never caps
    defaults={
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "query_pre_attn_scalar": 256,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
    },
    derived=_gemma3_fields,
    written=lambda config: {**_gemma_keys(config), **two_ropes_keys(config)},
)

# The sizes from 4B up, of which only the text model is read.
GEMMA3 = replace(
    GEMMA3_TEXT,
    model_type="gemma3",
    architecture="Gemma3ForConditionalGeneration",
    section="text_config",
    prefix="model.language_model.",
    other_prefixes=("language_model.model.", "language_model.", "model."),
    unused=rf"^(vision_tower|multi_modal_projector)\.|{LLAMA.unused}",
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
    features={"positions": "learned", "norm": "layer", **BIASES},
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
        **sizes(50432, 2048, 44, 6144, 64, 24576),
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

# Any shape that no stock class expresses. Its config and its tensors keep our own names.
OURS = Family("gptcli", "GptcliModel", keys={}, features={}, tensors={})

_DECODERS = (
    GPT2,
    LLAMA,
    ARCEE,
    QWEN2,
    QWEN3,
    MISTRAL,
    SMOLLM3,
    OLMO2,
    GEMMA2,
    GEMMA3_TEXT,
    GEMMA3,
    GPT_NEOX,
)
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
