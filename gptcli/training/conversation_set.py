"""One part of a corpus of conversations, and the rows that each step draws from it.

A template is slow, and a short run reads few of many conversations. So each is only measured at
first, and becomes tokens when it is drawn.
"""

import math
from functools import cached_property, lru_cache

import numpy as np

from gptcli.arrays import Ids
from gptcli.errors import GptError, note
from gptcli.running.prediction_batches import predicted
from gptcli.text.answers import Transcriber, Transcript
from gptcli.text.bulk import BulkEncoder
from gptcli.text.conversations import Example
from gptcli.text.tokenizer import Tokenizer
from gptcli.training.conversation_corpus import ConversationCorpus
from gptcli.training.dataset import shuffled

_KEPT_TOKENS = 4_000_000  # of transcripts, for the next pass
_AT_ONCE = 512  # conversations


class ConversationSet:
    """One of over `limit` tokens is refused, or left out if the user chose that limit."""

    unknown = 0

    def __init__(
        self,
        corpus: ConversationCorpus,
        indices: Ids,
        tokenizer: Tokenizer,
        limit: int,
        is_limit_chosen: bool,
    ) -> None:
        self._corpus, self._tokenizer, self._limit = corpus, tokenizer, limit
        self._transcriber, self._encoder = Transcriber(tokenizer), BulkEncoder(tokenizer, len)
        self.end_id = self._transcriber.end_id
        self._added: dict[tuple[object, ...], int] = {}  # by the template, for these roles in turn
        groups = (indices[start : start + _AT_ONCE] for start in range(0, len(indices), _AT_ONCE))
        lengths = np.array([n for group in groups for n in self._lengths(group, is_limit_chosen)])
        if len(long := indices[lengths > limit]):
            places = [f"{x.source}, line {x.line:,}" for x in map(corpus.__getitem__, long[:5])]
            note(
                f"Left out {len(long):,} conversations of over {limit:,} tokens: "
                f"{'; '.join(places)}{'; …' * (len(long) > 5)}."
            )
        self._indices, lengths = indices[lengths <= limit], lengths[lengths <= limit]
        self.lines, self.longest = len(lengths), int(lengths.max(initial=1))
        self.tokens = self.distinct_tokens = int(lengths.sum()) - self.lines
        self._row = lru_cache(_KEPT_TOKENS // self.longest)(self._transcript)

    def draw(self, first: int, count: int, length: int, seed: int) -> list[Transcript]:
        numbers = range(first, first + count)
        return [self._row(shuffled(number, self.lines, seed)[0]) for number in numbers]

    def spread(self, tokens: float, length: int) -> list[Transcript]:
        """All of them; or, if they have more than `tokens`, an even sample."""
        return list(map(self._row, self._evenly(self.lines * tokens / self.tokens)))

    def examples(self, count: int) -> list[tuple[Example, Transcript]]:
        return [(self._corpus[self._indices[n]], self._row(n)) for n in self._evenly(count)]

    @cached_property
    def tokens_a_byte(self) -> float:
        """In the answers."""
        sizes = [(predicted(row), example.answer_bytes) for example, row in self.examples(2000)]
        return sum(tokens for tokens, _ in sizes) / sum(size for _, size in sizes)

    def _evenly(self, count: float) -> list[int]:
        count = math.ceil(min(count, self.lines))
        return [n * self.lines // count for n in range(count)]

    def _transcript(self, number: int) -> Transcript:
        with self._tokenizer.rare_words_allowed():
            return self._transcriber(self._corpus[self._indices[number]])

    def _lengths(self, indices: Ids, may_be_long: bool) -> list[int]:
        """In tokens, to within a few; but over the limit only if it really is."""
        examples, lengths = [self._corpus[index] for index in indices], []
        texts = ["\n".join(m["content"] for m in example.messages) for example in examples]
        for example, text, said in zip(
            examples, texts, self._encoder.encode_each(texts), strict=True
        ):
            shape = (*(message["role"] for message in example.messages), *example.answers)
            length = said + self._added.get(shape, 0)
            slack = 8 * len(shape) + 2 * text.count("<")  # a special spelling is cut in two
            if said < 2 * self._limit and (
                shape not in self._added or length + slack > self._limit
            ):
                exact = len(self._transcriber(example))
                guess = said + self._added.setdefault(shape, exact - said)
                # The guess stands where it can, so that the plan does not depend on the limit.
                length = exact if exact > self._limit else min(guess, self._limit)
            if length > self._limit and not may_be_long:
                raise self._too_long(example, length)
            lengths.append(length)
        return lengths

    def _too_long(self, example: Example, length: int) -> GptError:
        return example.error(
            f"this conversation has {length:,} tokens, and the limit is {self._limit:,}. Shorten "
            f"it, or add --context {self._limit} to leave out all that are longer"
        )
