"""A model folder's tokenizer files. Nothing here needs the weights, or NumPy."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers

from gptcli.checkpoint import older_vocabularies as older
from gptcli.checkpoint.folder import Folder
from gptcli.errors import GptError
from gptcli.text.reading import read_text
from gptcli.text.tokenizer import END_OF_TEXT, Tokenizer

_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
_OTHER_SPECIALS = ("additional_special_tokens", "extra_special_tokens")


def _from_json(folder: Folder, settings: older.Options) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_file(str(folder.checked("tokenizer.json")))


_READERS = {  # best first
    ("tokenizer.json",): _from_json,
    ("vocab.json", "merges.txt"): older.from_merges,
    ("vocab.txt",): older.from_word_pieces,
    ("tokenizer.model",): older.from_sentencepiece,
}


def vocabulary_files(has: Callable[[str], bool]) -> tuple[str, ...]:
    """The files to read, of those that there are."""
    return next((names for names in _READERS if all(map(has, names))), ())


def read_tokenizer(folder: Folder, rows: int | None = None) -> Tokenizer:
    """An added token past the model's `rows`, as a [PAD] often is, is read as ordinary text."""
    if folder.base and not vocabulary_files(folder.has):  # an adapter need not have its own
        tokenizer = read_tokenizer(folder.base, rows)
        if folder.has("chat_template.jinja"):
            template = read_text(folder.file("chat_template.jinja"))
            tokenizer.settings = {**tokenizer.settings, "chat_template": template}
        return tokenizer
    folder = Folder(folder.path)
    settings = folder.json("special_tokens_map.json") | folder.json("tokenizer_config.json")
    if folder.has("chat_template.jinja"):
        settings["chat_template"] = read_text(folder.file("chat_template.jinja"))
    names = vocabulary_files(folder.has) or ("tokenizer.json",)
    path, listed = folder.checked(names[0]), folder.json("added_tokens.json")
    try:
        backend = _READERS[names](folder, settings)
        _add_tokens(backend, settings, listed)
        if rows is not None and max(backend.get_added_tokens_decoder(), default=0) >= rows:
            stored = json.loads(backend.to_str())
            stored["added_tokens"] = [each for each in stored["added_tokens"] if each["id"] < rows]
            backend = tokenizers.Tokenizer.from_str(json.dumps(stored))
        # GPT-2's files leave these to its class in transformers.
        is_gpt2 = str(settings.get("tokenizer_class", "GPT2")).startswith(("GPT2", "GPTNeoX"))
        if is_gpt2 and backend.token_to_id(END_OF_TEXT) is not None:
            settings = dict.fromkeys(_ROLES[:3], END_OF_TEXT) | settings
        return Tokenizer(backend, settings)
    except Exception as error:  # the library raises nothing narrower
        raise GptError(f"{path} is not a tokenizer that can be read: {error}") from None


def write_tokenizer(path: Path, tokenizer: Tokenizer, context: int) -> None:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": context,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **{role: tokenizer.named(role) for role in _ROLES if tokenizer.named_id(role) is not None},
    }
    for key in (*_OTHER_SPECIALS, "chat_template"):
        if tokenizer.settings.get(key):
            settings[key] = tokenizer.settings[key]
    (path / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    (path / "tokenizer.json").write_text(tokenizer.backend.to_str(), encoding="utf-8")


def _add_tokens(backend: tokenizers.Tokenizer, settings: dict[str, Any], listed: Any) -> None:
    """Those of the settings; or, in an older folder, those listed in added_tokens.json."""
    others = (each for key in _OTHER_SPECIALS for each in settings.get(key) or ())
    specials = set(map(older.spelling, [*map(settings.get, _ROLES), *others]))
    added = settings.get("added_tokens_decoder") or {
        number: {"content": text, "special": text in specials, "normalized": text not in specials}
        for text, number in listed.items()
    }
    has = {token.content for token in backend.get_added_tokens_decoder().values()}
    for number in sorted(added, key=int):
        if (text := added[number]["content"]) not in has:
            options = {key: x for key, x in added[number].items() if key != "__type"}
            backend.add_tokens([tokenizers.AddedToken(**options)])
            if backend.token_to_id(text) != int(number):
                raise ValueError(f"the added token {text!r} cannot have the id {number}")
