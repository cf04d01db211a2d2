"""Tokenizers from before tokenizer.json. What their files leave out is as in transformers."""

from collections.abc import Mapping
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors
lazy from sentencepiece import sentencepiece_model_pb2 as schema

from gptcli.checkpoint.folder import Folder

Options = Mapping[str, Any]


def from_merges(folder: Folder, settings: Options) -> tokenizers.Tokenizer:
    """vocab.json and merges.txt: GPT-2's byte-level BPE."""
    _require_class(settings, "GPT2", "GPTNeoX")
    files = (str(folder.checked(name)) for name in ("vocab.json", "merges.txt"))
    backend = tokenizers.Tokenizer(models.BPE.from_file(*files))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    backend.decoder = decoders.ByteLevel()
    return _with_specials(backend, "<|endoftext|>")


def from_word_pieces(folder: Folder, settings: Options) -> tokenizers.Tokenizer:
    """vocab.txt: BERT's WordPiece."""
    _require_class(settings, "Bert", "DistilBert", "Electra")
    unknown, first, last, *others = (
        spelling(settings.get(f"{role}_token")) or f"[{role.upper()}]"
        for role in ("unk", "cls", "sep", "pad", "mask")
    )
    model = models.WordPiece.from_file(str(folder.checked("vocab.txt")), unk_token=unknown)
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    backend.post_processor = processors.BertProcessing(
        (last, backend.token_to_id(last)), (first, backend.token_to_id(first))
    )
    return _with_specials(backend, unknown, first, last, *others)


def from_sentencepiece(folder: Folder, settings: Options) -> tokenizers.Tokenizer:
    """tokenizer.model: SentencePiece's BPE, as Llama uses it."""
    _require_class(settings, "Llama")
    stored = schema.ModelProto.FromString(folder.checked("tokenizer.model").read_bytes())
    if stored.trainer_spec.model_type != schema.TrainerSpec.BPE:
        raise ValueError("a SentencePiece model other than BPE needs its tokenizer.json")
    ids = {entry.piece: number for number, entry in enumerate(stored.pieces)}
    # It lists no merges: any two pieces that spell a third may join, the earliest third first.
    splits = [(piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece))]
    merges = [(left, right) for left, right in splits if left in ids and right in ids]
    unknown = stored.pieces[stored.trainer_spec.unk_id].piece
    backend = tokenizers.Tokenizer(
        models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    )
    is_spaced = settings.get("add_prefix_space") is not False
    scheme = ("always" if settings.get("legacy") else "first") if is_spaced else "never"
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        + [decoders.Strip(" ", left=1)] * is_spaced
    )
    kinds = schema.ModelProto.SentencePiece
    backend.add_tokens(
        [
            AddedToken(entry.piece, normalized=False, special=entry.type != kinds.USER_DEFINED)
            for entry in stored.pieces
            if entry.type in (kinds.UNKNOWN, kinds.CONTROL, kinds.USER_DEFINED)
        ]
    )
    first = spelling(settings.get("bos_token")) or "<s>"
    last = spelling(settings.get("eos_token")) or "</s>"
    before = [first] * bool(settings.get("add_bos_token"))
    after = [last] * bool(settings.get("add_eos_token"))
    backend.post_processor = processors.TemplateProcessing(
        single=[*before, "$A", *after],
        special_tokens=[(each, ids[each]) for each in {*before, *after}],
    )
    return backend


def spelling(token: object) -> str | None:
    """A setting names a token by its text, or by an object that holds it."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _require_class(settings: Options, *known: str) -> None:
    kind = settings.get("tokenizer_class") or f"{known[0]}Tokenizer"
    if kind.removesuffix("Fast").removesuffix("Tokenizer") not in known:
        raise ValueError(f"a {kind} needs its tokenizer.json")


def _with_specials(backend: tokenizers.Tokenizer, *spellings: str) -> tokenizers.Tokenizer:
    backend.add_special_tokens([s for s in spellings if backend.token_to_id(s) is not None])
    return backend
