"""Everything before the first step: read the corpus, learn a tokenizer, make a plan and a model."""

import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import IO

from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.loading import Checkpoint, load_model
from gptcli.checkpoint.locate import locate
from gptcli.checkpoint.vocabulary import read_tokenizer
from gptcli.engine.policy import usable_precision
from gptcli.errors import GptError, UsageError, note
from gptcli.model.transformer import Transformer
from gptcli.running.independence import require_tokens_apart
from gptcli.running.weights import trainable
from gptcli.text import learning
from gptcli.text.tokenizer import Tokenizer
from gptcli.training import plan as planning
from gptcli.training import sizing
from gptcli.training.corpus import Corpus
from gptcli.training.dataset import Dataset
from gptcli.training.documents import Reader
from gptcli.training.presets import PRESETS, Recipe, fine_tuning, first_weights
from gptcli.training.record import State
from gptcli.training.settings import TrainingSettings

_SAMPLE_A_TOKEN = 500  # bytes of text that BPE learns from, for each token that it must find
_MOST_UNKNOWN = 0.1  # of the tokens
_SHAPE = ("tokenizer", "vocab_size", "preset", "positions", "layers", "heads", "width")


@dataclass(frozen=True)
class Prepared:
    settings: TrainingSettings  # with every choice written in
    plan: planning.Plan
    model: Checkpoint
    training: Dataset
    validation: Dataset
    corpus: Corpus
    work: float


@contextmanager
def prepared(
    settings: TrainingSettings, folder: Folder, state: State, started: float
) -> Iterator[Prepared]:
    """A state with a fingerprint is being resumed, and the folder supplies the model."""
    fingerprint = state.fingerprint
    with ExitStack() as stack:

        def scratch() -> IO[bytes]:  # not in /tmp, which is often memory
            return stack.enter_context(tempfile.TemporaryFile(dir=folder.path))

        source = (
            load_model(str(folder.path.absolute())) if fingerprint else _source(settings, folder)
        )
        recipe = _recipe(settings, source)
        settings = _with_defaults(settings, recipe)
        corpus = _read_corpus(settings, Path(state.directory), scratch())
        if fingerprint not in (None, corpus.fingerprint):
            raise GptError(
                "The corpus has changed since this run began. Put it back, or start a new run."
            )

        work = state.work or sizing.usual_work(corpus.size, corpus.lines)
        if settings.time and not state.work:
            work = max(settings.time - (time.monotonic() - started), 0.1) * sizing.machine_speed()
        if source is None:
            settings = planning.choose_shape(settings, corpus, work)
            shape = planning.filled(settings, context=1)  # refused now, not after the tokenizing
            planning.check_memory(
                planning.architecture(shape, recipe, 1), min(shape.context or 1, corpus.size)
            )
        tokenizer = source.tokenizer if source else _tokenizer(settings, corpus)
        if (start_id := tokenizer.start_id) is None:
            raise GptError("That tokenizer has no end-of-text token to put between documents.")
        end_ids = source.end_ids | {start_id} if source else frozenset({start_id})
        _settle_special_spellings(settings, corpus, tokenizer)
        with tokenizer.rare_words_allowed():
            training, validation = (
                Dataset(corpus, part, tokenizer, start_id, scratch) for part in (False, True)
            )
        if not (training.tokens and validation.tokens):
            raise GptError(
                "The corpus has too few tokens to both train on and hold some out. Add more text."
            )
        if training.unknown and not fingerprint and not _learns_tokenizer(settings):
            _check_unknown(training.unknown / training.tokens)
        tokenizer.allow_special = False

        context = planning.choose_context(
            settings, training, work, source.config if source else None
        )
        settings = replace(settings, context=context)
        config = (
            source.config
            if source
            else planning.architecture(settings, recipe, tokenizer.vocab_size)
        )
        plan = planning.make_plan(settings, recipe, config, training, work)
        if source:
            transformer = trainable(source.transformer)
        else:
            require_tokens_apart(config)
            transformer = Transformer(config, first_weights(config, recipe.spread, plan.seed))
        transformer = replace(transformer, precision=usable_precision(settings.precision))
        model = Checkpoint(str(folder.path), folder, tokenizer, transformer, end_ids)
        del source  # Windows cannot replace a file that is still mapped
        yield Prepared(_resolved(settings, plan), plan, model, training, validation, corpus, work)


def _source(settings: TrainingSettings, folder: Folder) -> Checkpoint | None:
    if settings.source is None:
        return None
    if fixed := [name for name in _SHAPE if name in settings.given()]:
        raise UsageError(
            f"--from keeps the model's shape and tokenizer, so drop --{fixed[0].replace('_', '-')}."
        )
    source = load_model(settings.source, thorough=True)
    source.require_decoder()
    if source.folder.path.samefile(folder.path):
        raise UsageError(
            "--from and -o name the same folder. Choose another -o, to keep the source."
        )
    return source


def _recipe(settings: TrainingSettings, source: Checkpoint | None) -> Recipe:
    if settings.source is None or source is None:
        return PRESETS[settings.preset or "default"]
    return fine_tuning(source.transformer)


def _with_defaults(settings: TrainingSettings, recipe: Recipe) -> TrainingSettings:
    fixed = recipe.fixed.given()
    if settings.time:
        fixed.pop("steps", None)
    preset = None if settings.source else "default"
    return planning.filled(
        settings, **{"seed": 0, "raw": False, "lines": False, "preset": preset} | fixed
    )


def _read_corpus(settings: TrainingSettings, directory: Path, scratch: IO[bytes]) -> Corpus:
    def place(name: str) -> Path:
        return Path(name) if name == "-" or directory == Path.cwd() else directory / name

    reader = Reader(
        settings.encoding,
        settings.field,
        bool(settings.raw),
        bool(settings.lines),
        nfc=_learns_tokenizer(settings),
    )
    validation = place(settings.val) if settings.val else None
    return Corpus(list(map(place, settings.corpus or [])), validation, reader, scratch)


def _learns_tokenizer(settings: TrainingSettings) -> bool:
    return not settings.source and settings.tokenizer in (None, "bpe", "char", "word")


def _settle_special_spellings(
    settings: TrainingSettings, corpus: Corpus, tokenizer: Tokenizer
) -> None:
    """A few are text that mentions them. Many could be either that, or meant as tokens."""
    tokenizer.allow_special = bool(settings.allow_special)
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


def _tokenizer(settings: TrainingSettings, corpus: Corpus) -> Tokenizer:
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


def _resolved(settings: TrainingSettings, plan: planning.Plan) -> TrainingSettings:
    first, last = plan.rounds[0], plan.rounds[-1]
    if first.weight_decay == last.weight_decay:  # or else no one value would repeat the run
        settings = replace(settings, weight_decay=first.weight_decay, dropout=first.dropout)
    return replace(
        settings,
        positions=None if settings.source else plan.config.positions,
        batch=plan.batch,
        steps=settings.steps if settings.time else plan.steps,
        optimizer=plan.optimizer,
        lr=plan.rates.blocks,
    )
