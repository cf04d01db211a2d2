"""Everything before the first step: read the corpus, learn a tokenizer, make a plan and a model."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from gptcli.arrays import Array
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.loading import Checkpoint, load_model
from gptcli.engine.policy import usable_precision
from gptcli.errors import GptError, UsageError
from gptcli.model.transformer import Transformer
from gptcli.running.independence import require_tokens_apart
from gptcli.training import material, sizing, tuning
from gptcli.training import plan as planning
from gptcli.training.conversation_set import ConversationSet
from gptcli.training.material import AnyCorpus, Data
from gptcli.training.presets import PRESETS, Recipe, first_weights
from gptcli.training.record import ADAPTER, State
from gptcli.training.settings import TrainingSettings

_SHAPE = ("tokenizer", "vocab_size", "preset", "positions", "layers", "heads", "width")
_TRIAL_TOKENS = 200


@dataclass(frozen=True)
class Prepared:
    settings: TrainingSettings  # with every choice written in
    plan: planning.Plan
    model: Checkpoint
    trained: dict[str, Array]  # those of its weights that change
    training: Data
    validation: Data
    corpus: AnyCorpus
    work: float
    base: list[str] | None  # with LoRA; see `tuning.base_of`

    @property
    def is_chat(self) -> bool:
        return isinstance(self.training, ConversationSet)


@contextmanager
def prepared(
    settings: TrainingSettings, folder: Folder, state: State, started: float
) -> Iterator[Prepared]:
    """A state with a fingerprint is being resumed."""
    with ExitStack() as stack:

        def scratch() -> IO[bytes]:  # not in /tmp, which is often memory
            return stack.enter_context(tempfile.TemporaryFile(dir=folder.path))

        source = _source(settings, folder, state)
        if source and settings.source:
            rank = 0 if state.fingerprint else tuning.usual_rank(source.config)
            settings = planning.filled(settings, lora=rank)
            recipe = tuning.recipe_for(source.transformer, settings.lora or 0)
        else:
            recipe = PRESETS[settings.preset or "default"]
        base = tuning.base_of(source) if source and settings.lora else None
        if base and state.base and base[1] != state.base[1]:
            raise GptError(f"{base[0]} has changed since this run began. Start a new run.")
        settings = _with_defaults(settings, recipe)
        corpus = material.read_corpus(settings, Path(state.directory), scratch())
        if state.fingerprint not in (None, corpus.fingerprint):
            raise GptError(
                "The corpus has changed since this run began. Put it back, or start a new run."
            )

        precision = usable_precision(settings.precision)
        work = state.work or sizing.usual_work(corpus.size, corpus.has_short_documents)
        if settings.time and not state.work:
            left = max(settings.time - (time.monotonic() - started), 0.1)
            work = left * sizing.machine_speed(precision)
        if source is None:
            settings = planning.choose_shape(settings, corpus, work)
            shape = planning.filled(settings, context=1)  # refused now, not after the tokenizing
            planning.check_memory(
                planning.architecture(shape, recipe, 1), min(shape.context or 1, corpus.size)
            )
        tokenizer = source.tokenizer if source else material.new_tokenizer(settings, corpus)
        training, validation, end_ids = material.datasets(
            settings, corpus, tokenizer, source, scratch, is_new=not state.fingerprint
        )

        context = planning.choose_context(
            settings, training, work, source.config if source else None
        )
        settings = replace(settings, context=context)
        if source is None:
            config = planning.architecture(settings, recipe, tokenizer.vocab_size)
            require_tokens_apart(config)
            plan = planning.make_plan(settings, recipe, config, training, work)
            transformer = Transformer(config, first_weights(config, recipe.spread, plan.seed))
        else:
            if settings.source and isinstance(training, ConversationSet):
                settings = tuning.with_length(settings, source.config, training)
            stored = source.transformer.weights["embed.weight"].dtype
            plan = planning.make_plan(
                settings, recipe, source.config, training, work, stored.itemsize
            )
            transformer = tuning.student(source.transformer, settings.lora or 0, plan.seed)
            is_doubtful = precision != "float32" and stored.name != "bfloat16"
            if is_doubtful and not (settings.precision or state.fingerprint):
                sample = validation.spread(_TRIAL_TOKENS, context)
                if not tuning.survives_rounding(transformer, sample):
                    settings = replace(settings, precision=(precision := "float32"))
        del source  # Windows cannot replace a file that is still mapped
        transformer = replace(transformer, precision=precision)
        model = Checkpoint(str(folder.path), folder, tokenizer, transformer, end_ids)
        trained = {n: w for n, w in transformer.weights.items() if not base or ".lora_" in n}
        settings = _resolved(settings, plan)
        yield Prepared(settings, plan, model, trained, training, validation, corpus, work, base)


def _source(settings: TrainingSettings, folder: Folder, state: State) -> Checkpoint | None:
    """A resumed run carries on from its own folder; with LoRA, from the frozen model."""
    if state.fingerprint:
        return load_model(state.base[0] if state.base else str(folder.path.absolute()))
    if settings.source is None:
        if settings.lora:
            raise UsageError("--lora adapts a model that is trained already. Name it with --from.")
        return None
    if fixed := [name for name in _SHAPE if name in settings.given()]:
        raise UsageError(
            f"--from keeps the model's shape and tokenizer, so drop --{fixed[0].replace('_', '-')}."
        )
    source = load_model(settings.source, thorough=True)
    source.require_decoder()
    places = [each.path.resolve() for each in source.folder.with_bases()]
    places += [place.parent for place in places if place.name == ADAPTER]
    if any(map(folder.path.samefile, places)):
        raise UsageError(
            "--from and -o name the same folder. Choose another -o, to keep the source."
        )
    return source


def _with_defaults(settings: TrainingSettings, recipe: Recipe) -> TrainingSettings:
    fixed = recipe.fixed.given()
    if settings.time:
        fixed.pop("steps", None)
    preset = None if settings.source else "default"
    return planning.filled(
        settings, **{"seed": 0, "raw": False, "lines": False, "preset": preset} | fixed
    )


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
