"""Handing a vocabulary of GPT-2's kind to tiktoken, which is many times faster on long texts.

tiktoken merges by the rank of the joined bytes, and not by listed pairs. That gives the same ids
if the ids follow the merges, and if each token's own bytes are encoded as that one token.
"""

import re
import threading
import unicodedata
from collections.abc import Callable
from itertools import pairwise
from typing import Any

lazy import tiktoken

from gptcli.text.tokenizer import BYTE_OF, Tokenizer
from gptcli.text.word_rules import WORDS_WITH_MARKS, word_rule

LONGEST_TEXT = 2**14  # tiktoken's pattern matcher can run out of stack on a huge word
# GPT-2's rule for words. In one atomic group, most of it runs without backtracking.
_WORDS = r"(?>'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s"
_PATTERNS = {"gpt-2": _WORDS, "qwen35": WORDS_WITH_MARKS}
_BEYOND_LATIN = re.compile("[^\0-\u021f]")


def tiktoken_encoder(tokenizer: Tokenizer) -> Callable[[str], list[int]] | None:
    """`encode_bare` for one text, or None where tiktoken is not sure to agree with it."""
    pattern = _PATTERNS.get(word_rule(tokenizer) or "")
    if not (pattern and _is_plain(tokenizer) and (ranks := _ranks(tokenizer))):
        return None
    normalizer, own = tokenizer.backend.normalizer, threading.local()

    def encode(text: str) -> list[int]:
        if len(text) > LONGEST_TEXT or _has_new_letters(text):
            return tokenizer.encode_bare([text])[0]
        if normalizer and not (text.isascii() or unicodedata.is_normalized("NFC", text)):
            text = normalizer.normalize_str(text)
        if not hasattr(own, "encoding"):  # threads that share one wait for each other
            own.encoding = tiktoken.Encoding(
                "", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}
            )
        ids: list[int] = own.encoding.encode_ordinary(text)
        return ids

    return encode


def _is_plain(tokenizer: Tokenizer) -> bool:
    parts = tokenizer.specification
    model = parts["model"]
    unusual = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    return (
        parts["normalizer"] in (None, {"type": "NFC"})
        and not any(map(model.get, unusual))
        and not tokenizer.allow_special
        and all(token["special"] for token in parts["added_tokens"])
    )


def _ranks(tokenizer: Tokenizer) -> dict[bytes, int] | None:
    model: dict[str, Any] = tokenizer.specification["model"]
    ids, merged = model["vocab"], list(map("".join, model["merges"]))
    encode = tokenizer.backend.model.tokenize
    if (
        BYTE_OF.keys() - ids.keys()
        or {*"".join(merged)} - BYTE_OF.keys()
        or any(ids[earlier] >= ids[later] for earlier, later in pairwise(merged))
        or any(len(encode(piece)) > 1 for piece in merged)
    ):
        return None
    as_bytes = str.maketrans(BYTE_OF)
    return {p.translate(as_bytes).encode("latin-1"): ids[p] for p in [*BYTE_OF, *merged]}


def _has_new_letters(text: str) -> bool:
    """The two libraries may know different versions of Unicode, so that only one sees a letter."""
    return not text.isascii() and any(
        unicodedata.ucd_3_2_0.category(c) == "Cn" and unicodedata.category(c)[0] in "LMNC"
        for c in set(_BEYOND_LATIN.findall(text))
    )
