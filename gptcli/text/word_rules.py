"""How byte-level BPE cuts a text into words before it merges. The rules' names are llama.cpp's."""

from typing import Any

from gptcli.text.tokenizer import Tokenizer

# GPT-2's rule ends a word at every combining mark. Under this one, vowel signs belong to it.
WORDS_WITH_MARKS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The same without the marks, as Qwen2 and Qwen3 have it.
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_AS_GPT2 = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_AS_BYTES = _AS_GPT2 | {"use_regex": False}


def _split(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


_RULES: dict[str, list[dict[str, Any]]] = {
    "gpt-2": [_AS_GPT2],
    "smollm": [{"type": "Digits", "individual_digits": True}, _AS_GPT2],
    "qwen2": [_split(_QWEN_WORDS), _AS_BYTES],
    "qwen35": [_split(WORDS_WITH_MARKS), _AS_BYTES],
}


def word_rule(tokenizer: Tokenizer) -> str | None:
    """None for any other rule, and for a vocabulary that is not BPE."""
    splitter = tokenizer.specification["pre_tokenizer"] or {}
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in splitter.get("pretokenizers", [splitter])
    ]
    is_bpe = tokenizer.specification["model"]["type"] == "BPE"
    return next((name for name, rule in _RULES.items() if is_bpe and rule == steps), None)
