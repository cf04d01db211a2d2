"""Learning a vocabulary from a corpus: byte-level BPE, single characters, or whole words."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from gptcli.errors import UsageError, note
from gptcli.text.tokenizer import END_OF_TEXT, Tokenizer
from gptcli.text.tokens import marks_in
from gptcli.text.word_rules import WORDS_WITH_MARKS

UNKNOWN = "<|unknown|>"
SMALLEST_BPE = 257  # every byte, and the end of text
LONGEST_TOKEN = 24  # bytes, so that a repetitive text does not become one token
_LONGEST_RUN = Regex(r"\S{256}")  # BPE training is quadratic in the length of a word
_WORD_OR_MARK = Regex(r"\w+(?:['’](?=\w))?|[^\w\s]|\n")


def learn_bpe(texts: Sequence[str], vocab_size: int, *, lines: bool = False) -> Tokenizer:
    """Start from the 256 bytes, and keep merging the pair that occurs most often."""
    if vocab_size < SMALLEST_BPE:
        raise UsageError(f"Byte-level BPE needs a --vocab-size of {SMALLEST_BPE} or more.")
    backend = _backend(models.BPE())
    has_marks = _has_many_marks("".join(texts[:: len(texts) // 100 + 1]))
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not has_marks)]
    if has_marks:
        steps.insert(0, pre_tokenizers.Split(Regex(WORDS_WITH_MARKS), "isolated"))
    words = pre_tokenizers.Sequence(steps) if has_marks else steps[0]
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(_LONGEST_RUN, "isolated"), *steps]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        max_token_length=LONGEST_TOKEN * (1 + has_marks),  # their letters take more bytes
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=[END_OF_TEXT],
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    backend.pre_tokenizer, backend.decoder = words, decoders.ByteLevel()
    return _finish(backend, lines)


def learn_characters(texts: Iterable[str], *, lines: bool = False) -> Tokenizer:
    """One token for each character that occurs: BPE with no merges."""
    alphabet: set[str] = set()
    for text in texts:
        alphabet.update(normalizers.NFC().normalize_str(text))
    pieces = [END_OF_TEXT, *sorted(alphabet - {"\n"} if lines else alphabet)]
    backend = _backend(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    backend.decoder = decoders.Fuse()
    return _finish(backend, lines)


def learn_words(texts: Iterable[str], vocab_size: int, *, lines: bool = False) -> Tokenizer:
    """One token for each word, mark and line end. Spaces are not kept, but put back by rule."""
    splitter = pre_tokenizers.Split(_WORD_OR_MARK, "removed", invert=True)
    counts: Counter[str] = Counter()
    for text in texts:
        plain = normalizers.NFC().normalize_str(text)
        counts.update(word for word, _ in splitter.pre_tokenize_str(plain))
    if lines:
        del counts["\n"]
    kept = dict(counts.most_common(max(vocab_size - 2, 1)))
    if rare := len(counts) - len(kept):
        share = 1 - sum(kept.values()) / counts.total()
        note(
            f"The {rare:,} rarest words ({share:.1%} of the text) all become {UNKNOWN}, which "
            "flatters the loss. Raise --vocab-size to keep them."
        )
    pieces = [END_OF_TEXT, UNKNOWN, *kept]
    backend = _backend(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, UNKNOWN))
    backend.pre_tokenizer = splitter
    backend.decoder = decoders.Sequence(
        [
            decoders.WordPiece(cleanup=False),  # a space between tokens
            decoders.Fuse(),
            decoders.Replace(Regex(r" (?=[.,;:!?)\]»”…\n])|(?<=[(\[«“'’\n]) "), ""),
        ]
    )
    backend.add_special_tokens([UNKNOWN])
    return _finish(backend, lines, unk_token=UNKNOWN)


def _has_many_marks(text: str) -> bool:
    text = unicodedata.normalize("NFC", text)
    marks = marks_in(text).replace("\ufe0f", "")  # that one only colours an emoji
    return sum(map(text.count, marks)) > len(text) / 500


def _backend(model: models.Model) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = normalizers.NFC()  # an accent gives the same tokens however it is stored
    return backend


def _finish(backend: tokenizers.Tokenizer, lines: bool, **roles: str) -> Tokenizer:
    backend.add_special_tokens([END_OF_TEXT])
    if lines:  # every line was learned after a start token, so every prompt gets one
        start = (END_OF_TEXT, backend.token_to_id(END_OF_TEXT))
        backend.post_processor = processors.TemplateProcessing(
            single=f"{END_OF_TEXT} $A", special_tokens=[start]
        )
    return Tokenizer(backend, {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT, **roles})
