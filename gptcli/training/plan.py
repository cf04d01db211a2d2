"""From what the user asked for to everything that a run needs to know."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gptcli.arrays import Array
from gptcli.cores import thread_count
from gptcli.engine.cpu.threads import Team
from gptcli.engine.devices import Device
from gptcli.engine.policy import LARGE
from gptcli.errors import UsageError, note
from gptcli.model.config import Config, head_width
from gptcli.model.lora import lora_shapes
from gptcli.model.parameters import count_parameters
from gptcli.running.gradients import training_bytes
from gptcli.training import sizing
from gptcli.training.conversation_set import ConversationSet
from gptcli.training.material import AnyCorpus, Data
from gptcli.training.optimizer import Optimizer, Rates
from gptcli.training.presets import Recipe
from gptcli.training.settings import OptimizerName, TrainingSettings

_SHORT_ROWS = ((0.4, 32), (0.75, 64))  # (until this progress, tokens a row)
_LARGEST_STEP = 4_000_000  # tokens
_MOST_PASSES, _FEWEST_STEPS = 60, 300  # in one round
_MOST_SHARED_OUT = 1.5e9  # bytes of a step's activations
_MOST_ROUNDS = 1000
_FULL_ROWS_EVERY = 6  # steps
_PATIENT_MEMORY = 100  # steps; see _weight_decay


@dataclass(frozen=True)
class Round:
    """A part of the run that goes through the whole schedule."""

    start: float  # as progress through the run
    stop: float
    weight_decay: float
    dropout: float

    def share(self, progress: float) -> float:
        return (progress - self.start) / (self.stop - self.start)


@dataclass(frozen=True)
class Plan:
    config: Config
    length: int  # tokens a row
    batch: int  # rows a step
    tokens_a_step: float
    steps: int  # an estimate, if the run follows the clock
    optimizer: OptimizerName
    rates: Rates
    cooldown: float
    warm_up: int
    grows: bool
    rounds: tuple[Round, ...]
    seed: int
    rank: int  # of LoRA's updates; 0 trains every weight
    is_regular: bool  # all the rows of a batch are equally long, so a GPU can replay a step
    is_compiled: bool = False

    def round_at(self, progress: float) -> Round:
        return self.rounds[bisect_right(self.rounds, progress, key=lambda each: each.start) - 1]

    def batch_shape(self, step: int, progress: float) -> tuple[int, int]:
        """(rows, length). Early on, many short rows teach more than a few long ones, and cost less.

        Full rows are mixed in from the start, so that a run stopped early can use its context.
        """
        if self.grows and step % _FULL_ROWS_EVERY:
            for until, length in _SHORT_ROWS:
                if self.round_at(progress).share(progress) < until and length < self.length:
                    return self.batch * self.length // length, length
        return self.batch, self.length

    def learning_rate_factor(self, step: int, progress: float) -> float:
        """The learning-rate schedule: warm up, stay flat, then decay to zero."""
        left = 1 - self.round_at(progress).share(progress)
        return min((step + 1) / (self.warm_up + 1), left / self.cooldown, 1.0)

    def optimizer_for(
        self, weights: Mapping[str, Array], workers: Team, device: Device
    ) -> Optimizer:
        muon = self.optimizer == "muon"
        return Optimizer(self.config, weights, self.rates, workers, muon=muon, device=device)

    @property
    def work(self) -> float:
        a_token = sizing.work_a_token(self.config, self.row, frozen=bool(self.rank))
        return self.steps * self.tokens_a_step * a_token

    @property
    def row(self) -> int:
        """The usual length of a row."""
        return round(self.tokens_a_step / self.batch)

    @property
    def trained_parameters(self) -> int:
        if not self.rank:
            return count_parameters(self.config)
        return sum(map(math.prod, lora_shapes(self.config, self.rank).values()))

    @property
    def shares_products(self) -> bool:
        """Whether threads share each matrix product, and not the rows. Then one gradient is held,
        and one thread's activations."""
        is_long = training_bytes(self.config, self.row, self.batch) > _MOST_SHARED_OUT
        return self.trained_parameters > LARGE or (bool(self.rank) and is_long)

    @property
    def workers(self) -> int:
        if self.shares_products:
            return thread_count()
        step_work = self.tokens_a_step * sizing.work_a_token(self.config, self.length)
        # A thread holds Python's lock equally long whatever its share, so many need large shares.
        most = max(min(step_work / 0.003, sizing.MOST_WORKERS), step_work / 0.05)
        return max(min(thread_count(), self.batch, int(most)), 1)


def filled(settings: TrainingSettings, **defaults: Any) -> TrainingSettings:
    """The settings, with these values where they have none."""
    return replace(settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None})


def choose_shape(settings: TrainingSettings, corpus: AnyCorpus, work: float) -> TrainingSettings:
    """What must be settled before there is a tokenizer."""
    layers, width, heads = sizing.shape_for(work * (1.5 if corpus.lines else 1), corpus.size)
    if settings.width:  # heads of about 32, and even, as RoPE needs
        fitting = [n for n in range(1, settings.width) if settings.width % (2 * n) == 0]
        heads = min(fitting, key=lambda n: abs((settings.width or 0) / n - 28), default=1)
    elif settings.heads:
        width = math.ceil(width / (2 * settings.heads)) * 2 * settings.heads
    settings = filled(settings, layers=layers, width=width, heads=heads, tokenizer="bpe")
    assert settings.width and settings.layers and settings.heads
    head_width(settings.width, settings.heads)
    usual = {
        "bpe": sizing.vocabulary_for(
            settings.width, settings.layers, corpus.size, corpus.lines * corpus.documents
        ),
        "word": 8192,
    }
    if settings.vocab_size and settings.tokenizer not in usual:
        raise UsageError(
            "--vocab-size goes with --tokenizer bpe or word; the others have their own."
        )
    return filled(settings, vocab_size=usual.get(settings.tokenizer or ""))


def choose_context(
    settings: TrainingSettings, data: Data, work: float, source: Config | None
) -> int:
    if source and (settings.context or 0) > source.context:
        raise UsageError(
            f"--context must be at most {source.context:,}, that of the model being tuned."
        )
    if isinstance(data, ConversationSet):  # with room for a longer question, and for a miscount
        roomy = math.ceil(1.25 * data.longest / 8) * 8 + 8
        return settings.context or (min(roomy, source.context) if source else roomy)
    if settings.context:
        if data.lines or settings.context <= data.tokens:
            return settings.context
        note(f"The training text has only {data.tokens:,} tokens, so the context shrinks to fit.")
    if data.lines:
        usual = min(-(-data.longest // 8) * 8, 256)
    else:
        usual = 128 if source or 8 <= work < 70 else 64 if work < 8 else 256
        if work > 100_000:
            usual = 512 if work < 1_000_000 else 1024
        usual = min(usual, 2 ** int(math.log2(max(data.tokens / 8, 1))))
    return min(usual, source.context) if source else usual


def architecture(settings: TrainingSettings, recipe: Recipe, vocab_size: int) -> Config:
    assert settings.width and settings.heads and settings.layers and settings.context
    width, heads = settings.width, settings.heads
    features = {
        **recipe.features,
        **({"positions": settings.positions} if settings.positions else {}),
    }
    if features.get("positions") == "sinusoidal" and recipe.spread:
        features["embed_scale"] = 1 / recipe.spread / 2  # or the waves would drown the tokens
    sizes = (vocab_size, settings.context, settings.layers, width, heads, heads)
    return Config(*sizes, head_width(width, heads), recipe.mlp_ratio * width, **features)


def make_plan(
    settings: TrainingSettings,
    recipe: Recipe,
    config: Config,
    data: Data,
    work: float,
    gpus: int,
) -> Plan:
    """Batch, steps, rates and regularisation. A value that the user gave is kept."""
    assert settings.context and settings.seed is not None
    length = settings.context
    row = min(data.tokens / data.lines, length) if data.lines else length
    grows = settings.preset == "default" and config.positions == "rope" and not data.lines
    grows = grows and (length <= 256 or not gpus)
    usual_row, rank = min(int(row), 96) if grows else int(row), settings.lora or 0
    tokens = work / sizing.work_a_token(config, usual_row, frozen=bool(rank))

    # More work goes both into more steps and into larger ones.
    usual_step = min(3.5 * tokens**0.5, 2**19) if gpus else min(1.4 * tokens**0.5, 16384)
    if settings.source and count_parameters(config) > LARGE:
        usual_step = 4096 * gpus
    usual_step = max(min(usual_step, data.distinct_tokens / 32), 512)
    unit = _even_batch(usual_step / row, gpus)
    batch = settings.batch or unit * max(round(usual_step / row / unit), 1)
    if batch * row > _LARGEST_STEP:
        raise UsageError(f"--batch times --context must be at most {_LARGEST_STEP:,} tokens.")
    affordable = max(round(tokens / (batch * row)), 20)
    steps = min(settings.steps or affordable, affordable if settings.time else 10**9)
    # Past so many passes, one long run is worse than a short one. Several short ones, of which
    # the best is kept, cannot be.
    passes = steps * batch * row / data.distinct_tokens
    rounds = max(min(math.ceil(passes / _MOST_PASSES), steps // _FEWEST_STEPS, _MOST_ROUNDS), 1)
    rounds = 1 if settings.answer_after else rounds  # a fresh start would shake a rule loose

    optimizer = settings.optimizer or "muon"
    rates = _rates(settings, recipe, optimizer, steps // rounds)
    usual_rate = recipe.rates[optimizer].blocks
    return Plan(
        config,
        length,
        batch,
        batch * row,
        steps,
        optimizer,
        rates,
        recipe.cooldown,
        recipe.warm_up,
        grows,
        _rounds(settings, rounds, passes / rounds, steps // rounds, usual_rate),
        settings.seed,
        rank,
        not data.lines,
    )


def _even_batch(rows: float, gpus: int) -> int:
    """A batch of about so many rows is a multiple of this, so that it can be shared evenly."""
    if gpus:
        return gpus * (8 if rows > 16 * gpus else 2)
    cores = min(thread_count(), sizing.MOST_WORKERS)
    return cores if 2 < cores <= 1.5 * rows else 2


def _rates(
    settings: TrainingSettings, recipe: Recipe, optimizer: OptimizerName, steps: int
) -> Rates:
    """The recipe's rates, lower for a long run and for lists of lines."""
    rates, from_zero = recipe.rates[optimizer], settings.preset == "default"
    calm = min(max((2000 / steps) ** 0.25, 0.5), 0.7 if from_zero and settings.lines else 1)
    rates = rates.scaled_to(settings.lr or float(f"{rates.blocks * calm:.3g}"))
    if not from_zero:
        return rates
    # The output layer starts at zero, so it must hurry when it has few steps, or lines.
    hurry = 3 if settings.lines else min(max((900 / steps) ** 0.5, 1), 3)
    return replace(rates, output=rates.output * hurry)


def _rounds(
    settings: TrainingSettings, count: int, passes: float, steps: int, rate: float
) -> tuple[Round, ...]:
    """`count` rounds of so many passes and steps, each with its weight decay and dropout.

    The more often a text is seen, the easier it is to learn by heart. What works against that is
    to forget in about one pass, and sooner when there are many. But a rule, such as arithmetic,
    is found only by weights that last. So a long run on a small text tries both ways.
    """
    memory = max(min(1.2 * passes**-1.15 * steps, max(0.6 * steps, 600)), 8)
    dropout = round(min(max(0.03 * math.log2(passes / 16), 0), 0.1), 2)

    if settings.answer_after:
        memory, dropout = max(memory, _PATIENT_MEMORY), 0.0

    def one(start: int, stop: int, memory: float, dropout: float) -> Round:
        own = filled(settings, weight_decay=_weight_decay(rate, memory), dropout=dropout)
        return Round(start / count, stop / count, own.weight_decay or 0.0, own.dropout or 0.0)

    tries_both = count > 1 and memory < _PATIENT_MEMORY / 2 and settings.weight_decay is None
    guarded = max(count // 4, 1) if tries_both else count
    patient = [one(guarded, count, _PATIENT_MEMORY, 0.0)] if tries_both else []
    return *(one(n, n + 1, memory, dropout) for n in range(guarded)), *patient


def _weight_decay(rate: float, memory: float) -> float:
    """The decay under which weights forget in about `memory` steps."""
    return float(f"{1 / (rate * memory):.3g}")
