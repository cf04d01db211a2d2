"""Writing a model as GGUF, for llama.cpp and Ollama.

llama.cpp's own converter refuses vocabularies that it has not seen before, as ours always are.
"""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from gptcli.arrays import Array
from gptcli.checkpoint.gguf_architectures import Architecture, architecture_of
from gptcli.checkpoint.gguf_vocabulary import add_vocabulary
from gptcli.checkpoint.loading import Checkpoint
from gptcli.checkpoint.weights import StoredWeights, their_shapes, their_tensors
from gptcli.errors import GptError
from gptcli.model.config import Config
from gptcli.model.parameters import Shape

Quantization = Literal["f16", "q8_0"]

_FILE_TYPES = {
    Type.F32: gguf.LlamaFileType.ALL_F32,
    Type.F16: gguf.LlamaFileType.MOSTLY_F16,
    Type.BF16: gguf.LlamaFileType.MOSTLY_BF16,
    Type.Q8_0: gguf.LlamaFileType.MOSTLY_Q8_0,
}
_AT_ONCE = 2**20  # numbers


def write_gguf(model: Checkpoint, path: Path, quantize: Quantization | None = None) -> None:
    """One tensor is in memory at a time. Without `quantize`, no weight is rounded."""
    architecture, weights = architecture_of(model), model.transformer.weights
    assert isinstance(weights, StoredWeights)
    # Rows that pad the table are left out, or llama.cpp could draw a token that does not exist.
    config = replace(model.config, vocab_size=model.tokenizer.vocab_size)
    file_type = Type[quantize.upper()] if quantize else _stored_type(weights)

    def weight(name: str) -> Array:
        is_table = name in ("embed.weight", "unembed.weight")
        return weights[name][: config.vocab_size] if is_table else weights[name]

    with closing(gguf.GGUFWriter(path, architecture.name)) as writer:
        writer.add_name(Path(model.name).name)
        writer.add_file_type(_FILE_TYPES[file_type])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_sizes(writer, config)
        add_vocabulary(writer, model)
        types = _list_tensors(writer, architecture, config, file_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        assert writer.fout
        (file,) = writer.fout
        writer.write_padding(file, file.tell())
        for name, tensor in their_tensors(*architecture.layout(config), weight):
            file.writelines(part.tobytes() for part in _encoded(name, tensor, types[name]))
            writer.write_padding(file, file.tell())


def _add_sizes(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.context)
    writer.add_block_count(config.layers)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_width)
    writer.add_value_length(config.head_width)
    if config.positions == "rope":
        writer.add_rope_dimension_count(config.head_width)
        writer.add_rope_freq_base(config.rope.theta)
    add_eps = writer.add_layer_norm_rms_eps if config.norm == "rms" else writer.add_layer_norm_eps
    add_eps(config.norm_eps)


def _list_tensors(
    writer: gguf.GGUFWriter, architecture: Architecture, config: Config, file_type: Type
) -> dict[str, Type]:
    """The file gives each tensor's shape and type before any of their numbers."""
    labels = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.name.upper()], config.layers)
    types = {}
    for name, shape in their_shapes(*architecture.layout(config)).items():
        label = str(labels.get_name(name, try_suffixes=(".weight", ".bias")))
        kind = _tensor_type(label, shape, file_type)
        if kind is Type.Q8_0 and architecture.name == "gpt2" and shape[0] == config.vocab_size:
            kind = Type.F16  # its logits are small differences between huge numbers
        types[name] = kind
        in_bytes = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(label, in_bytes, np.dtype(np.uint8), math.prod(in_bytes), kind)
    return types


def _stored_type(weights: StoredWeights) -> Type:
    """float32 holds any mixture exactly, as when an adapter changes some of the matrices."""
    parts = (part for source in weights.sources.values() for part in source)
    stored = {part.dtype for part in parts if len(part.shape) == 2}
    return Type[stored.pop()] if len(stored) == 1 else Type.F32


def _tensor_type(label: str, shape: Shape, file_type: Type) -> Type:
    # Norms, biases and positions are few, and llama.cpp's own files keep them exact too.
    if len(shape) == 1 or label == "position_embd.weight":
        return Type.F32
    block, _ = gguf.GGML_QUANT_SIZES[file_type]  # in Q8_0, 32 numbers of a row share a scale
    return Type.F16 if shape[1] % block else file_type


def _encoded(name: str, tensor: Array, kind: Type) -> Iterator[Array]:
    """A few rows at a time, so that a large table is never copied whole."""
    step = math.ceil(_AT_ONCE / tensor[0].size)
    for rows in np.split(tensor, range(step, len(tensor), step)):
        if kind is Type.BF16:  # only where it is stored so
            yield rows
            continue
        rows = np.ascontiguousarray(rows, np.float32)
        if kind is not Type.F32 and not np.abs(rows).max() <= np.finfo(np.float16).max:
            raise GptError(
                f"{name} holds a number that {kind.name.lower()} cannot: {np.abs(rows).max():g}."
            )
        yield gguf.quantize(rows, kind)
