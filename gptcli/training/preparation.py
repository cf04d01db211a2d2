"""Everything before the first step: read the corpus, learn a tokenizer, make a plan and a model."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from gptcli.arrays import Array
from gptcli.checkpoint.folder import SNAPSHOTS, Folder
from gptcli.checkpoint.loading import Checkpoint, load_model
from gptcli.engine.ranks import Ranks
from gptcli.errors import GptError, UsageError
from gptcli.model.transformer import Transformer
from gptcli.running.agreement import require_agreement
from gptcli.running.independence import require_tokens_apart
from gptcli.training import material, tuning
from gptcli.training import plan as planning
from gptcli.training.answer_lines import AnswerLines
from gptcli.training.budget import Budget
from gptcli.training.conversation_corpus import ConversationCorpus
from gptcli.training.conversation_set import ConversationSet
from gptcli.training.hardware import Hardware
from gptcli.training.material import AnyCorpus, Data
from gptcli.training.memory import check_memory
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
    hardware: Hardware
    started: float

    @property
    def is_chat(self) -> bool:
        return isinstance(self.training, ConversationSet)


@contextmanager
def prepared(
    settings: TrainingSettings,
    folder: Folder,
    state: State,
    started: float,
    ranks: Ranks,
    compiled: bool | None,
) -> Iterator[Prepared]:
    """A state with a fingerprint is being resumed."""
    with ExitStack() as stack:

        def scratch() -> IO[bytes]:  # not in /tmp, which is often memory
            return stack.enter_context(tempfile.TemporaryFile(dir=folder.path))

        source = _source(settings, folder, state)
        recipe = PRESETS[settings.preset or "default"]
        settings = settings if settings.source else _with_defaults(settings, recipe)
        corpus = material.read_corpus(settings, Path(state.directory), scratch())
        if state.fingerprint not in (None, corpus.fingerprint):
            raise GptError(
                "The corpus has changed since this run began. Put it back, or start a new run."
            )
        if source and settings.source:
            rank = tuning.usual_rank(source.config, isinstance(corpus, ConversationCorpus))
            settings = planning.filled(settings, lora=0 if state.fingerprint else rank)
            recipe = tuning.recipe_for(source.transformer, settings.lora or 0)
            settings = _with_defaults(settings, recipe)
        base = tuning.base_of(source) if source and settings.lora else None
        if base and state.base and base[1] != state.base[1]:
            raise GptError(f"{base[0]} has changed since this run began. Start a new run.")

        device, precision = ranks.device, ranks.device.precision(settings.precision)
        hardware = Hardware(device, precision, ranks.count)
        budget = Budget(hardware, settings, corpus, state.work, started, compiled)
        if source is None:
            settings = planning.choose_shape(settings, corpus, budget.work)
            shape = planning.filled(settings, context=1)  # refused now, not after the tokenizing
            length = min(shape.context or 1, corpus.size)
            check_memory(planning.architecture(shape, recipe, 1), length, device)
        tokenizer = source.tokenizer if source else material.new_tokenizer(settings, corpus)
        training, validation, end_ids = material.datasets(
            settings, corpus, tokenizer, source, scratch, is_new=not state.fingerprint
        )

        has_longer = settings.answer_after and validation.longest > training.longest
        widest = validation if has_longer else training
        context = planning.choose_context(
            settings, widest, budget.work, source.config if source else None
        )
        settings = replace(settings, context=context)
        for part in (training, validation):
            if isinstance(part, AnswerLines):
                part.require_room(context)
        if source is None:
            config, stored = planning.architecture(settings, recipe, tokenizer.vocab_size), 4
            require_tokens_apart(config)
        else:
            config, stored = source.config, source.transformer.weights["embed.weight"].itemsize
            if settings.source and isinstance(training, ConversationSet):
                settings = tuning.with_length(settings, config, training, hardware.gpus)
        require_agreement(config, device)
        plan = budget.plan(settings, recipe, config, training)
        longest = (
            min(training.longest, context) if isinstance(training, ConversationSet) else context
        )
        check_memory(config, longest, device, plan, stored)

        if source is None:
            weights = first_weights(config, recipe.spread, plan.seed)
            transformer = Transformer(
                config, {n: device.put(w) for n, w in weights.items()}, device=device
            )
            del weights
        else:
            original = replace(source.transformer, precision=precision)
            transformer = tuning.student(original, plan.rank, plan.seed, device)
            is_doubtful = original.weights["embed.weight"].dtype.name != precision != "float32"
            if is_doubtful and not (settings.precision or state.fingerprint):
                sample = validation.spread(_TRIAL_TOKENS, context)
                if not tuning.survives_rounding(transformer, sample):
                    settings = replace(settings, precision=(precision := "float32"))
            del original
        del source  # Windows cannot replace a file that is still mapped
        device = device.for_training(precision, compiled=plan.is_compiled)
        transformer = replace(transformer, precision=precision, device=device)
        model = Checkpoint(str(folder.path), folder, tokenizer, transformer, end_ids)
        trained = {n: w for n, w in transformer.weights.items() if not base or ".lora_" in n}
        settings = _resolved(settings, plan)
        yield Prepared(
            settings,
            plan,
            model,
            trained,
            training,
            validation,
            corpus,
            budget.work,
            base,
            hardware,
            started,
        )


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
    places += [place.parent.parent for place in places if place.parent.name == SNAPSHOTS]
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
