"""Lines such as `12 + 5 = 17`, in which only what follows a mark counts."""

from collections.abc import Callable, Iterator
from itertools import compress
from typing import IO

import numpy as np

from gptcli.errors import UsageError, note
from gptcli.text.answers import Transcript
from gptcli.text.tokenizer import Tokenizer
from gptcli.training.corpus import Corpus
from gptcli.training.dataset import Dataset, evenly, shuffled
from gptcli.training.documents import END

_LEAST_NEW = 0.1  # of the held-out lines; fewer would make too small a test
_AT_ONCE = 2**16  # lines


class AnswerLines:
    """One part of the corpus. A question is tokenized alone, as it will be when it is a prompt."""

    def __init__(
        self,
        corpus: Corpus,
        held_out: bool,
        mark: str,
        tokenizer: Tokenizer,
        end_id: int,
        scratch: Callable[[], IO[bytes]],
    ) -> None:
        groups = _new_lines(corpus) if held_out else _line_groups(corpus, held_out)
        self._answer_bytes = self._answer_tokens = self.longest = 0
        # Each line is stored as two: its question, then its answer.
        halves = self._halved(groups, mark)
        self._halves = Dataset(corpus, held_out, tokenizer, end_id, scratch, halves)
        self.lines, self.unknown = self._halves.lines // 2, self._halves.unknown
        self.tokens = self.distinct_tokens = self._halves.tokens - self.lines
        for first in range(0, self.lines, _AT_ONCE):
            sizes = self._halves.line_lengths(2 * first, 2 * _AT_ONCE).reshape(-1, 2)
            self.longest = max(self.longest, int(sizes.sum(axis=1).max()) - 1)
            self._answer_tokens += int(sizes[:, 1].sum())

    @property
    def tokens_a_byte(self) -> float:
        """In the answers."""
        return self._answer_tokens / self._answer_bytes

    def require_room(self, context: int) -> None:
        if self.longest > context:
            raise UsageError(
                f"The longest line has {self.longest:,} tokens, and the context is {context:,}. "
                "An answer needs its whole question: shorten the lines, or raise --context."
            )

    def draw(self, first: int, count: int, length: int, seed: int) -> list[Transcript]:
        numbers = range(first, first + count)
        return [self._row(shuffled(number, self.lines, seed)[0]) for number in numbers]

    def spread(self, tokens: float, length: int) -> list[Transcript]:
        """All of them; or, if they have more than `tokens`, an even sample."""
        return list(map(self._row, evenly(self.lines, tokens / self.tokens)))

    def _row(self, index: int) -> Transcript:
        question, answer = self._halves.line(2 * index)[:-1], self._halves.line(2 * index + 1)[1:]
        ids = [*question.tolist(), *answer.tolist()]
        return Transcript(ids, [range(len(question), len(ids))])

    def _halved(self, groups: Iterator[list[str]], mark: str) -> Iterator[str]:
        for lines in groups:
            parts = [line.partition(mark) for line in lines]
            self._answer_bytes += sum(len(answer.encode()) + 1 for _, _, answer in parts)
            yield "".join(f"{question}{mark}{END}{answer}{END}" for question, _, answer in parts)


def _line_groups(corpus: Corpus, held_out: bool) -> Iterator[list[str]]:
    rest = ""
    for chunk in corpus.chunks(held_out):
        *lines, rest = (rest + chunk).split(END)
        if lines:
            yield lines


def _new_lines(corpus: Corpus) -> Iterator[list[str]]:
    """The held-out lines that are not trained on too. The others could be known by heart."""
    held = [line for lines in _line_groups(corpus, held_out=True) for line in lines]
    unseen = set(held)
    for lines in _line_groups(corpus, held_out=False):
        unseen.difference_update(lines)
    is_new = np.array([line in unseen for line in held])
    if (repeated := int((~is_new).sum())) == 0:
        yield held
        return
    found = f"{repeated:,} of the {len(held):,} held-out lines are also among the training lines"
    if is_new.mean() < _LEAST_NEW:
        corpus.is_held_out_new = False
        note(f"{found}, so accuracy cannot tell a rule from memory. Remove the repeated lines.")
        yield held
    else:
        note(f"{found}, and are not scored.")
        yield list(compress(held, is_new))
