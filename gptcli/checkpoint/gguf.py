"""Writing a Llama-shaped model as GGUF, for llama.cpp and Ollama.

llama.cpp's own converter refuses vocabularies that it has not seen before, as ours always are.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np

from gptcli.arrays import Array
from gptcli.checkpoint.configs import write_config
from gptcli.checkpoint.families import LLAMA
from gptcli.checkpoint.loading import Checkpoint
from gptcli.checkpoint.weights import their_tensors
from gptcli.errors import GptError
from gptcli.model.config import Rope
from gptcli.text.word_rules import word_rule


def export_gguf(model: Checkpoint, name: str, path: Path) -> None:
    """Weights keep their stored precision."""
    config = model.config
    plain = replace(
        config,
        qkv_bias=False,
        out_bias=False,
        mlp_bias=False,
        activation="silu",
        rope=Rope(config.rope.theta),
    )
    if write_config(config)[0] is not LLAMA or config != plain:
        raise GptError(
            f"{name} cannot be exported: GGUF export covers the default architecture "
            "(Llama's, with rotary positions, no biases and no RoPE scaling)."
        )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.context)
    writer.add_block_count(config.layers)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_width)
    writer.add_value_length(config.head_width)
    writer.add_rope_dimension_count(config.head_width)
    writer.add_rope_freq_base(config.rope.theta)
    writer.add_layer_norm_rms_eps(config.norm_eps)
    _add_vocabulary(writer, model)
    for label, tensor in _tensors(model):
        if tensor.dtype.name == "bfloat16":
            writer.add_tensor(
                label, tensor.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16
            )
        else:
            writer.add_tensor(label, tensor)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _tensors(model: Checkpoint) -> Iterator[tuple[str, Array]]:
    # llama.cpp keeps each rotary pair side by side, as we do, so the rows stay in our order.
    unpermuted = replace(model.config, positions="none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.layers)
    for name, tensor in their_tensors(LLAMA, unpermuted, model.transformer.weights.__getitem__):
        yield str(names.get_name(name, try_suffixes=(".weight",))), np.ascontiguousarray(tensor)


def _add_vocabulary(writer: gguf.GGUFWriter, model: Checkpoint) -> None:
    tokenizer = model.tokenizer
    if not (rule := word_rule(tokenizer)):
        raise GptError(
            "llama.cpp would cut text differently from this tokenizer. Train with --tokenizer bpe."
        )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(rule)
    added = dict.fromkeys(tokenizer.backend.get_added_tokens_decoder(), gguf.TokenType.USER_DEFINED)
    kinds = added | dict.fromkeys(tokenizer.specials.values(), gguf.TokenType.CONTROL)
    pieces = [tokenizer.backend.id_to_token(token) for token in range(model.config.vocab_size)]
    writer.add_token_list([piece or f"[PAD{token}]" for token, piece in enumerate(pieces)])
    writer.add_token_types(
        [
            kinds.get(i, gguf.TokenType.NORMAL if p else gguf.TokenType.UNUSED)
            for i, p in enumerate(pieces)
        ]
    )
    # llama.cpp insists on a list of merges. If there is none, it gets one that can never apply.
    merges = tokenizer.specification["model"]["merges"] or [["<none>", "<none>"]]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_add_bos_token(bool(tokenizer.added_around()[0]))
    if tokenizer.start_id is not None:
        writer.add_bos_token_id(tokenizer.start_id)
    # With none, llama.cpp would stop at token 11. It has three places for them.
    ends = sorted(
        model.end_ids, key=lambda token: (token != tokenizer.named_id("eos_token"), token)
    )
    places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, token in zip(places, ends, strict=False):
        add(token)
    if isinstance(template := tokenizer.settings.get("chat_template"), str):
        writer.add_chat_template(template)
