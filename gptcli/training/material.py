"""What a run learns from: its corpus, its tokenizer, and the two parts as tokens."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import IO

from gptcli.checkpoint.loading import Checkpoint
from gptcli.checkpoint.locate import locate
from gptcli.checkpoint.vocabulary import read_tokenizer
from gptcli.errors import GptError, UsageError, note
from gptcli.text import learning
from gptcli.text.answers import give_template
from gptcli.text.tokenizer import Tokenizer
from gptcli.training.answer_lines import AnswerLines
from gptcli.training.conversation_corpus import ConversationCorpus
from gptcli.training.conversation_set import ConversationSet
from gptcli.training.corpus import Corpus
from gptcli.training.dataset import Dataset
from gptcli.training.documents import Reader
from gptcli.training.settings import TrainingSettings

type AnyCorpus = Corpus | ConversationCorpus
type Data = Dataset | AnswerLines | ConversationSet

_SAMPLE_A_TOKEN = 500  # bytes of text that BPE learns from, for each token that it must find
_MOST_UNKNOWN = 0.1  # of the tokens
_LONGEST_CONVERSATION = 4096  # tokens, for a new model


def read_corpus(settings: TrainingSettings, directory: Path, scratch: IO[bytes]) -> AnyCorpus:
    def place(name: str) -> Path:
        return Path(name) if name == "-" or directory == Path.cwd() else directory / name

    if settings.answer_after and not settings.lines:
        raise UsageError("--answer-after looks for its mark in each line, so add --lines.")
    reader = Reader(
        settings.encoding,
        settings.field,
        bool(settings.raw),
        bool(settings.lines),
        nfc=_learns_tokenizer(settings),
        mark=_mark(settings),
    )
    sources = list(map(place, settings.corpus or []))
    is_chat = reader.holds_conversations(sources[0])
    if is_chat and settings.lines:
        raise UsageError("Each conversation is a document already, so drop --lines.")
    validation = place(settings.val) if settings.val else None
    return (ConversationCorpus if is_chat else Corpus)(sources, validation, reader, scratch)


def new_tokenizer(settings: TrainingSettings, corpus: AnyCorpus) -> Tokenizer:
    size, lines = settings.vocab_size or 0, corpus.lines
    everything: Iterable[str] = chain(corpus.texts(), corpus.texts(held_out=True))
    match settings.tokenizer:
        case "bpe":
            return learning.learn_bpe(corpus.sample(_SAMPLE_A_TOKEN * size), size, lines=lines)
        case "char":
            return learning.learn_characters(everything, lines=lines)
        case "word":
            return learning.learn_words(everything, size, lines=lines)
    return read_tokenizer(locate(settings.tokenizer or "", weights=False))


def datasets(
    settings: TrainingSettings,
    corpus: AnyCorpus,
    tokenizer: Tokenizer,
    source: Checkpoint | None,
    scratch: Callable[[], IO[bytes]],
    *,
    is_new: bool,
) -> tuple[Data, Data, frozenset[int]]:
    """The training part, the held-out part, and the tokens that end a text."""
    if (start_id := tokenizer.start_id) is None:
        raise GptError("That tokenizer has no end-of-text token to put between documents.")
    end_ids = {start_id, *(source.end_ids if source else ())}
    tokenizer.allow_special = bool(settings.allow_special)
    parts: list[Data]
    with tokenizer.rare_words_allowed():
        if isinstance(corpus, ConversationCorpus):
            parts = [*(sets := _conversation_sets(settings, corpus, tokenizer, source))]
            end_ids.add(sets[0].end_id)
        else:
            _refuse_many_special_spellings(settings, corpus, tokenizer)
            parts = [
                AnswerLines(corpus, part, mark, tokenizer, start_id, scratch)
                if (mark := _mark(settings))
                else Dataset(corpus, part, tokenizer, start_id, scratch)
                for part in (False, True)
            ]
            tokenizer.allow_special = False
    training, validation = parts
    if not (training.tokens and validation.tokens):
        raise GptError(
            "The corpus has too few tokens to both train on and hold some out. Add more text."
        )
    if training.unknown and is_new and not _learns_tokenizer(settings):
        _check_unknown(training.unknown / training.tokens)
    return training, validation, frozenset(end_ids)


def _conversation_sets(
    settings: TrainingSettings,
    corpus: ConversationCorpus,
    tokenizer: Tokenizer,
    source: Checkpoint | None,
) -> list[ConversationSet]:
    if give_template(tokenizer) and source:
        note("This model has no chat template, so it is given a plain one.")
    limit = settings.context or (source.config.context if source else _LONGEST_CONVERSATION)
    return [
        ConversationSet(corpus, part, tokenizer, limit, bool(settings.context))
        for part in (corpus.training, corpus.held_out)
    ]


def _mark(settings: TrainingSettings) -> str:
    """Spelled as the corpus will be."""
    mark = settings.answer_after or ""
    return unicodedata.normalize("NFC", mark) if _learns_tokenizer(settings) else mark


def _learns_tokenizer(settings: TrainingSettings) -> bool:
    return not settings.source and settings.tokenizer in (None, "bpe", "char", "word")


def _refuse_many_special_spellings(
    settings: TrainingSettings, corpus: Corpus, tokenizer: Tokenizer
) -> None:
    """A few are text that mentions them. Many could be either that, or meant as tokens."""
    if settings.allow_special or settings.raw or not tokenizer.specials:
        return
    text = corpus.glimpse()
    found = Counter(re.findall("|".join(map(re.escape, tokenizer.specials)), text))
    if found.total() >= max(5, len(text) / 50_000):
        raise GptError(
            f"The corpus is full of {' and '.join(s for s, _ in found.most_common(2))}, as this "
            "model spells its special tokens. Add --allow-special to read them as those tokens, "
            "or --raw to learn them as ordinary text."
        )


def _check_unknown(share: float) -> None:
    if share > _MOST_UNKNOWN:
        raise GptError(
            f"This model's vocabulary does not have {share:.0%} of the corpus's words. "
            "Train a new model, or start from one whose tokenizer is bpe, which can spell anything."
        )
    note(f"{share:.1%} of the corpus is not in this model's vocabulary, and becomes one token.")
