"""A model folder's tokenizer files. Nothing here needs the weights, or NumPy."""

import json
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from gptcli.checkpoint.folder import Folder
from gptcli.errors import GptError
from gptcli.text.reading import read_text
from gptcli.text.tokenizer import Tokenizer

_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")


def read_tokenizer(folder: Folder) -> Tokenizer:
    settings = folder.json("special_tokens_map.json") | folder.json("tokenizer_config.json")
    if folder.has("chat_template.jinja"):
        settings["chat_template"] = read_text(folder.file("chat_template.jinja"))
    in_one_file = folder.has("tokenizer.json") or not folder.has("merges.txt")
    path = folder.checked("tokenizer.json" if in_one_file else "vocab.json")
    try:
        if in_one_file:
            return Tokenizer(tokenizers.Tokenizer.from_file(str(path)), settings)
        return Tokenizer(_from_merges(path, folder.file("merges.txt"), settings), settings)
    except Exception as error:  # the library raises nothing narrower
        raise GptError(f"{path} is not a tokenizer that can be read: {error}") from None


def write_tokenizer(path: Path, tokenizer: Tokenizer, context: int) -> None:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": context,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **{role: spelling for role in _ROLES if (spelling := tokenizer.named(role))},
    }
    if template := tokenizer.settings.get("chat_template"):
        settings["chat_template"] = template
    (path / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    (path / "tokenizer.json").write_text(tokenizer.backend.to_str(), encoding="utf-8")


def _from_merges(vocab: Path, merges: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    """The older two-file form holds no rule for splitting words, so it must be GPT-2's."""
    kind = settings.get("tokenizer_class", "GPT2Tokenizer")
    if not kind.startswith(("GPT2", "GPTNeoX")):
        raise ValueError(f"a {kind} needs its tokenizer.json")
    backend = tokenizers.Tokenizer(models.BPE.from_file(str(vocab), str(merges)))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    backend.decoder = decoders.ByteLevel()
    added = sorted(settings.get("added_tokens_decoder", {}).items(), key=lambda item: int(item[0]))
    backend.add_tokens([tokenizers.AddedToken(**token) for _, token in added])
    if backend.token_to_id("<|endoftext|>") is not None:
        backend.add_special_tokens(["<|endoftext|>"])
    return backend
