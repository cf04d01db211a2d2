"""A tokenizer as GGUF describes it: the pieces, the merges, and the name of a rule for words."""

from contextlib import suppress

import gguf

from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError, note
from gptcli.text.chat import chat_template
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.word_rules import word_rule

_BPE_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
_TOKEN_OPTIONS = ("lstrip", "rstrip", "single_word")


def add_vocabulary(writer: gguf.GGUFWriter, model: Checkpoint) -> None:
    tokenizer = model.tokenizer
    if not (rule := word_rule(tokenizer)):
        raise GptError(
            "llama.cpp would cut text differently from this tokenizer: export needs byte-level BPE "
            "with the rule for words of GPT-2, SmolLM or Qwen. Train with --tokenizer bpe."
        )
    if setting := _unusual_setting(tokenizer):
        raise GptError(f"llama.cpp would cut text differently, since this tokenizer has {setting}.")
    if rule == "qwen35":
        note(
            "This vocabulary needs llama.cpp's qwen35 rule for words with combining marks. "
            "Older versions lack it; Ollama 0.24 runs the model, but on the wrong tokens."
        )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(rule)
    _add_pieces(writer, tokenizer)
    _add_start_and_ends(writer, model)
    with suppress(GptError):  # it may have none
        writer.add_chat_template(chat_template(tokenizer))


def end_tokens(model: Checkpoint) -> list[int]:
    """The tokenizer's own comes first. A config may also name ids that are never drawn."""
    usual = model.tokenizer.named_id("eos_token")
    ends = (token for token in model.end_ids if 0 <= token < model.tokenizer.vocab_size)
    return sorted(ends, key=lambda token: (token != usual, token))


def _unusual_setting(tokenizer: Tokenizer) -> str | None:
    """One that changes the ids, and that GGUF has no place for."""
    parts = tokenizer.specification
    if parts["normalizer"] not in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []}):
        return f"the normalizer {parts['normalizer']['type']}"
    for token in parts["added_tokens"]:
        if option := next(filter(token.get, _TOKEN_OPTIONS), None):
            return f"{option} on {token['content']!r}"
    before, after = tokenizer.added_around()
    if len(before) > 1 or after:
        return "a post_processor that adds more than a start token"
    return next(filter(parts["model"].get, _BPE_OPTIONS), None)


def _add_pieces(writer: gguf.GGUFWriter, tokenizer: Tokenizer) -> None:
    added = dict.fromkeys(tokenizer.backend.get_added_tokens_decoder(), gguf.TokenType.USER_DEFINED)
    kinds = added | dict.fromkeys(tokenizer.specials.values(), gguf.TokenType.CONTROL)
    pieces = [tokenizer.backend.id_to_token(token) for token in range(tokenizer.vocab_size)]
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


def _add_start_and_ends(writer: gguf.GGUFWriter, model: Checkpoint) -> None:
    """Where a file names no start or no end, llama.cpp takes token 11 for it."""
    ends = end_tokens(model)
    places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    if not 0 < len(ends) <= len(places):
        raise GptError(
            f"llama.cpp needs 1 to {len(places)} tokens that end a text, and {model.name} has "
            f"{len(ends)}. Set eos_token_id in its config.json and generation_config.json."
        )
    for add, token in zip(places, ends, strict=False):
        add(token)
    writer.add_array("tokenizer.ggml.eos_token_ids", ends)  # Ollama's own engine looks here
    before, _ = model.tokenizer.added_around()
    starts = (*before, model.tokenizer.start_id, min(ends))
    writer.add_bos_token_id(next(token for token in starts if token is not None))
    writer.add_add_bos_token(bool(before))
