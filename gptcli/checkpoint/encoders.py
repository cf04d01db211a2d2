"""The tables of the encoders: BERT and its descendants."""

from dataclasses import replace

from gptcli.checkpoint.family import BIASES, Family, Settings, sizes

BERT = Family(
    "bert",
    "BertModel",
    keys={
        **sizes(30522, 512, 12, 768, 12, 3072),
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
        **BIASES,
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
