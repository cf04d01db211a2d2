"""Writing a model in Hugging Face's layout."""

import json
from functools import partial
from pathlib import Path

from gptcli.checkpoint.configs import write_config
from gptcli.checkpoint.folder import FORMAT, FORMAT_KEY
from gptcli.checkpoint.tensors import WEIGHTS, stream_tensors
from gptcli.checkpoint.vocabulary import write_tokenizer
from gptcli.checkpoint.weights import their_shapes, their_tensors
from gptcli.model.lora import merged
from gptcli.model.transformer import Transformer
from gptcli.text.tokenizer import Tokenizer


def write_model(path: Path, model: Transformer, tokenizer: Tokenizer, end_ids: list[int]) -> None:
    """Write into a scratch folder from `Folder.saving`, which makes the set atomic."""
    family, settings = write_config(model.config)
    settings |= {
        "bos_token_id": tokenizer.start_id,
        "eos_token_id": end_ids[0] if len(end_ids) == 1 else end_ids,
        "torch_dtype": "float32",
        FORMAT_KEY: FORMAT,
    }
    (path / "config.json").write_text(json.dumps(settings, indent=2) + "\n")
    tensors = their_tensors(family, model.config, partial(merged, model.weights))
    stream_tensors(path / WEIGHTS, their_shapes(family, model.config), (x for _, x in tensors))
    write_tokenizer(path, tokenizer, model.config.context)
