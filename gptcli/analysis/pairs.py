"""The prompts of an experiment: one, or a file of any length that is run a batch at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from gptcli.analysis.contrast import Contrast, Target, contrast, targets
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError, UsageError, note
from gptcli.running.batching import by_length
from gptcli.text.records import Record
from gptcli.text.tokens import shared_start

MOST_TOKENS = 256  # from the first difference on: the work grows with their square
_WINDOW = 1024  # pairs that are sorted by length together
_MOST_NOTES = 3


@dataclass(frozen=True)
class Prompt:
    clean: str
    corrupt: str | None
    target: str | int
    versus: str | int | None
    record: Record | None = None


@dataclass(frozen=True)
class Pair:
    prompt: Prompt
    clean: list[int]
    corrupt: list[int]
    tail: int  # the tokens from the first difference on; with no corrupt text, all of them
    named: list[Target]


@dataclass(frozen=True)
class PairSet:
    """What a result is a mean over."""

    source: str
    count: int
    has_versus: bool


class Pairs:
    """`prompts` is called for each pass over them. The first pass refuses a bad one at once."""

    def __init__(
        self,
        model: Checkpoint,
        prompts: Callable[[], Iterable[Prompt]],
        source: str | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> None:
        model.require_decoder()
        self._model, self._prompts, self._progress = model, prompts, progress
        self._done, self._notes = 0.0, set[str]()
        pairs = map(self._read, prompts())
        if (first := next(pairs, None)) is None:
            raise GptError(f"{source} has no pairs.")
        self.longest, self.count, self.tokens = first, 1, first.tail
        for pair in pairs:
            with _by_line(pair.prompt.record):
                if len(pair.named) != len(first.named):
                    raise GptError("Either every record has a 'versus', or none does.")
            self.longest = max(self.longest, pair, key=lambda each: len(each.clean))
            self.count, self.tokens = self.count + 1, self.tokens + pair.tail
        self.about = PairSet(source, self.count, len(first.named) > 1) if source else None

    def batches(self, tokens: int, workers: int = 1) -> Iterator[list[Pair]]:
        """Of about that many tokens after the first difference, and as many for each worker."""
        pairs = map(self._read, self._prompts())
        while window := list(islice(pairs, _WINDOW)):
            # A shared start runs only once, but its keys and values take room.
            sizes = [max(pair.tail, len(pair.clean) // 8) for pair in window]
            count = workers * math.ceil(sum(sizes) / (tokens * workers))
            even = math.ceil(sum(sizes) / count) + max(sizes) - 1  # so that none is left over
            for group in by_length([range(size) for size in sizes], even):
                yield [window[index] for index in group]

    def contrasts(self, batch: Sequence[Pair], streams: Array) -> list[Contrast]:
        """`streams` is [pair, width], at the end of each clean text."""
        found = []
        for pair, stream in zip(batch, streams, strict=True):
            with _by_line(pair.prompt.record):
                found.append(contrast(self._model, pair.named, stream, self._note))
        return found

    def labels(self, wanted: Contrast) -> tuple[str | None, str | None]:
        """Of the target and the token against it. A set has no single one."""
        return (None, None) if self.about else (wanted.target, wanted.versus)

    def advance(self, pairs: float) -> None:
        """That many pairs' worth of the work has been done."""
        self._done += pairs
        if self._progress:
            self._progress(min(self._done / self.count, 1.0))

    def _read(self, prompt: Prompt) -> Pair:
        with _by_line(prompt.record):
            texts = [text for text in (prompt.clean, prompt.corrupt) if text is not None]
            clean, *others = (self._model.read_many([text])[0] for text in texts)
            named = targets(self._model, prompt.clean, prompt.target, prompt.versus)
            if not others:
                return Pair(prompt, clean, clean, len(clean), named)
            return Pair(prompt, clean, others[0], _tail(clean, others[0]), named)

    def _note(self, message: str) -> None:
        if message in self._notes or len(self._notes) < _MOST_NOTES:
            self._notes.add(message)
            note(message)
        else:
            note("More of these pairs' answers take several tokens, and the first stands for each.")


def _tail(clean: list[int], corrupt: list[int]) -> int:
    if len(clean) != len(corrupt):
        raise UsageError(
            "The texts must have the same number of tokens, and have "
            f"{len(clean)} and {len(corrupt)}. `gpt tokenize` shows them."
        )
    if clean == corrupt:
        raise UsageError("The two texts have the same tokens, so there is nothing to patch.")
    if (tail := len(clean) - shared_start(clean, corrupt)) > MOST_TOKENS:
        raise UsageError(
            f"{tail:,} tokens follow the first difference, and the limit is {MOST_TOKENS}."
        )
    return tail


@contextmanager
def _by_line(record: Record | None) -> Iterator[None]:
    try:
        yield
    except GptError as error:
        if record is None:
            raise
        problem = error.message.removesuffix(".")
        raise record.error(problem[0].lower() + problem[1:]) from None
