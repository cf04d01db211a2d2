"""Every weight that a config implies, with its shape. Matrices are [out, in]."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gptcli.model.config import Config

Shape = tuple[int, ...]


def weight_shapes(config: Config) -> dict[str, Shape]:
    """Weights in the order in which the forward pass meets them."""
    return dict(iter_weight_shapes(config))


def iter_weight_shapes(config: Config) -> Iterator[tuple[str, Shape]]:
    width = config.width

    def linear(name: str, outputs: int, inputs: int, bias: bool) -> Iterator[tuple[str, Shape]]:
        yield f"{name}.weight", (outputs, inputs)
        if bias:
            yield f"{name}.bias", (outputs,)

    def norm(name: str, size: int = width) -> Iterator[tuple[str, Shape]]:
        if config.norm_gains:
            yield f"{name}.weight", (size,)
            if config.norm == "layer":
                yield f"{name}.bias", (size,)

    yield "embed.weight", (config.vocab_size, width)
    if config.positions == "learned":
        yield "pos_embed.weight", (config.first_position + config.context, width)
    if config.distance_buckets:
        yield "distance_bias.weight", (config.distance_buckets, config.heads)
    if config.token_types:
        yield "type_embed.weight", (config.token_types, width)
    if config.embed_norm:
        yield from norm("ln_embed")
    for layer in range(config.layers):
        block = f"blocks.{layer}"
        if config.input_norm:
            yield from norm(f"{block}.ln1")
        yield from linear(f"{block}.attn.qkv", sum(qkv_widths(config)), width, config.qkv_bias)
        if config.qk_norm:
            sizes = qkv_widths(config) if config.qk_norm_across_heads else [config.head_width] * 2
            yield from norm(f"{block}.attn.q_norm", sizes[0])
            yield from norm(f"{block}.attn.k_norm", sizes[1])
        yield from linear(f"{block}.attn.out", width, qkv_widths(config)[0], config.out_bias)
        if config.output_norm:
            yield from norm(f"{block}.ln1_post")
        if config.input_norm:
            yield from norm(f"{block}.ln2")
        widened = config.mlp_width * (2 if config.gated else 1)  # gate rows, then value rows
        yield from linear(f"{block}.mlp.up", widened, width, config.mlp_bias)
        yield from linear(f"{block}.mlp.down", width, config.mlp_width, config.mlp_bias)
        if config.output_norm:
            yield from norm(f"{block}.ln2_post")
    if config.final_norm:
        yield from norm("ln_final")
    if config.mlm_head:
        yield from linear("mlm.dense", width, width, bias=True)
        yield from norm("mlm.ln")
    if config.has_logits and not config.tied:
        yield "unembed.weight", (config.vocab_size, width)
    if config.mlm_head:
        yield "unembed.bias", (config.vocab_size,)


def qkv_widths(config: Config) -> tuple[int, int, int]:
    """Queries, keys and values come from one matrix: this many of its rows make each."""
    shared = config.kv_heads * config.head_width
    return config.heads * config.head_width, shared, shared


def count_parameters(config: Config) -> int:
    """Counted from one block, so that the answer is instant for any depth."""
    return sum(
        math.prod(shape) * (config.layers if name.startswith("blocks.") else 1)
        for name, shape in iter_weight_shapes(replace(config, layers=1))
    )


def part_of(name: str) -> str:
    """The part of the model that a weight belongs to."""
    if "norm" in name or "ln" in name:
        return "norms"
    if name.startswith("blocks."):
        return "attention" if ".attn." in name else "mlp"
    if name.startswith(("mlm.", "unembed.")):
        return "output"
    return "positions" if name.startswith(("pos_embed.", "distance_bias.")) else "embeddings"


def flops_a_token(config: Config) -> tuple[int, int]:
    """Forward multiplications and additions: in the matrices, and for each token attended to."""
    block = weight_shapes(replace(config, layers=1))
    matrices = sum(math.prod(s) for n, s in block.items() if len(s) == 2 and "blocks" in n)
    output = config.vocab_size * config.width if config.predicts else 0
    return 2 * (config.layers * matrices + output), 4 * config.layers * qkv_widths(config)[0]
