"""The generation loop: predict, draw a token, append it, and again."""

import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar, Literal

import numpy as np

from gptcli.arrays import Array, largest
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import UsageError
from gptcli.generation.decoder import Decoder, Window
from gptcli.generation.sampling import Distribution, Sampling
from gptcli.model.cache import cache_bytes
from gptcli.result import Result
from gptcli.text.stream import TextStream

FinishReason = Literal["length", "eos", "stop"]
_LARGEST_BATCH = 128
_CACHE_BUDGET = 2**29


@dataclass(frozen=True)
class GenerationSettings:
    max_tokens: int = 200
    sampling: Sampling = field(default_factory=Sampling)
    stop: Sequence[str] = ()
    ignore_eos: bool = False
    probs: int = 0  # rows to keep of the table behind each token
    seed: int | None = None

    def __post_init__(self) -> None:
        if "" in self.stop:
            raise UsageError("--stop needs some text.")
        if self.max_tokens < 1:
            raise UsageError("--max-tokens must be 1 or more.")


@dataclass(frozen=True)
class Prompt:
    text: str
    window: Window


@dataclass(frozen=True)
class Option:
    token: str
    id: int
    probability: float
    chosen: bool


@dataclass(frozen=True)
class Piece:
    """One step of a sample: the text that is now certain, and the table that it was drawn from."""

    text: str
    options: list[Option]
    is_whole: ClassVar[Literal[False]] = False


@dataclass(frozen=True)
class Sample(Result):
    prompt: str
    text: str  # the continuation alone
    ids: list[int]
    finish_reason: FinishReason
    tokens_per_second: float  # of this sample, after its prompt was read
    steps: list[list[Option]]  # with `probs`
    is_whole: ClassVar[Literal[True]] = True


def prompt_of(model: Checkpoint, text: str) -> Prompt:
    """An empty text starts from the start token."""
    if not (ids := model.tokenizer.encode(text)):
        start = model.tokenizer.start_id
        if (start := min(model.end_ids, default=None) if start is None else start) is None:
            raise UsageError("This model has no start token, so it needs a prompt.")
        ids = [start]
    return Prompt(str(text), Window(ids))


def stream(
    model: Checkpoint, prompt: Prompt, settings: GenerationSettings
) -> Iterator[Piece | Sample]:
    """One sample, piece by piece and then whole."""
    return _write(model, [_Draft(model, prompt, settings, 0)])


def generate(
    model: Checkpoint, prompts: Iterable[Prompt], settings: GenerationSettings, samples: int = 1
) -> Iterator[Sample]:
    """`samples` continuations of each prompt, in order, computed in batches."""
    drafts = (
        _Draft(model, Prompt(prompt.text, Window([*prompt.window.ids])), settings, number)
        for prompt in prompts
        for number in range(samples)
    )
    for first in drafts:
        longest = min(len(first.window.ids) + settings.max_tokens, model.config.context)
        fit = _CACHE_BUDGET // cache_bytes(model.config, longest)
        batch = [first, *islice(drafts, max(min(fit, _LARGEST_BATCH) - 1, 0))]
        yield from (event for event in _write(model, batch) if isinstance(event, Sample))


def greedy(model: Checkpoint, prompts: Sequence[Sequence[int]], tokens: int) -> list[Sample]:
    settings = GenerationSettings(tokens, Sampling(temperature=0))
    return list(generate(model, (Prompt("", Window([*ids])) for ids in prompts), settings))


def _write(model: Checkpoint, drafts: list[_Draft]) -> Iterator[Piece | Sample]:
    decoder, going, delivered = Decoder(model, drafts[0].settings.max_tokens), drafts, 0
    while going:
        started = time.perf_counter()
        logits = decoder.logits([draft.window for draft in going])
        pieces = [draft.advance(row) for draft, row in zip(going, logits, strict=True)]
        for draft in going:
            draft.durations.append(time.perf_counter() - started)
        yield from pieces
        going = [draft for draft in going if draft.finish_reason is None]
        while delivered < len(drafts) and (sample := drafts[delivered].sample()):
            yield sample
            delivered += 1


class _Draft:
    """A sample while it is being written."""

    def __init__(
        self, model: Checkpoint, prompt: Prompt, settings: GenerationSettings, number: int
    ) -> None:
        self.model, self.prompt, self.settings, self.window = model, prompt, settings, prompt.window
        self.seen = set(self.window.ids)
        self.ids: list[int] = []
        self.steps: list[list[Option]] = []
        self.durations: list[float] = []
        self.finish_reason: FinishReason | None = None
        self.stream = TextStream(model.tokenizer, self.window.ids)
        self.shown: list[str] = []
        self.held = ""  # might be the start of a stop text
        # Its own random numbers, so that a sample does not depend on the rest of its batch.
        identity = [settings.seed or 0, number, zlib.crc32(repr(self.window.ids).encode())]
        self.random = np.random.default_rng(None if settings.seed is None else identity)

    def advance(self, logits: Array) -> Piece:
        distribution = self.settings.sampling.distribution(logits, self.seen)
        token = distribution.draw(self.random)
        options = self._options(distribution, token) if self.settings.probs else []
        self.steps += [options] if options else []
        if token in self.model.end_ids and not self.settings.ignore_eos:
            self.finish_reason = "eos"
        else:
            self.ids.append(token)
            self.window.ids.append(token)
            self.seen.add(token)
            self.held += self.stream.add(token)
            if len(self.ids) == self.settings.max_tokens:
                self.finish_reason = "length"
        if self.finish_reason:
            self.held += self.stream.finish()
        self.shown.append(self._release())
        return Piece(self.shown[-1], options)

    def sample(self) -> Sample | None:
        if self.finish_reason is None:
            return None
        decoding = self.durations[1:] or self.durations  # the first step read the prompt
        speed, text = len(decoding) / sum(decoding), "".join(self.shown)
        return Sample(self.prompt.text, text, self.ids, self.finish_reason, speed, self.steps)

    def _release(self) -> str:
        """The held text, up to any stop text or any ending that could become one."""
        held, stops = self.held, self.settings.stop
        if found := [held.index(stop) for stop in stops if stop in held]:
            self.finish_reason, end = "stop", min(found)
        elif self.finish_reason or not stops:
            end = len(held)
        else:
            end = next(
                i for i in range(len(held) + 1) if any(s.startswith(held[i:]) for s in stops)
            )
        self.held = held[end:]
        return held[:end]

    def _options(self, distribution: Distribution, token: int) -> list[Option]:
        rows = largest(distribution.probabilities, self.settings.probs).tolist()
        rows = list(dict.fromkeys([*rows, int(np.argmax(distribution.ids == token))]))
        ids, probabilities = (
            distribution.ids[rows].tolist(),
            distribution.probabilities[rows].tolist(),
        )
        table = zip(self.model.tokenizer.labels(ids), ids, probabilities, strict=True)
        return [Option(label, each, share, each == token) for label, each, share in table]
