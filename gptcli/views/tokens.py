"""Tokens: with their ids, merge by merge, and across tokenizers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rich.cells import cell_len
from rich.text import Text
lazy import numpy as np

from gptcli.analysis.fragmentation import Cuttings
from gptcli.analysis.merges import Merges
from gptcli.result import Origin, Result
from gptcli.views.escaping import Token, token_text, visible
from gptcli.views.style import (
    GREY,
    caption,
    chip_style,
    chips,
    counted,
    fitted,
    line,
    quoted,
    short,
    table,
    title,
    widest,
)
from gptcli.views.view import Drawing, Row, View
lazy from gptcli.arrays import Array

_SHOWN_TOKENS, _SHOWN_WORDS = 2000, 30
MERGE_ORDER = (
    "BPE learned its merges commonest pair first, and rank is that order. "
    "The lowest rank that applies goes next, until none does."
)


@dataclass
class TokensView(View):
    ids: list[int]
    label: Callable[[list[int]], list[str]]  # a pipe never asks
    origin: Origin = Result.origin

    @cached_property
    def labels(self) -> list[str]:
        return self.label(self.ids)

    def data(self) -> Mapping[str, Any]:
        return {"tokens": self.labels, "ids": self.ids}

    def header(self) -> Sequence[str]:
        return "position", "token", "id"

    def rows(self) -> Iterable[Row]:
        return zip(range(len(self.ids)), map(Token, self.labels), self.ids, strict=True)

    def plain(self) -> Iterable[str]:
        return [(" %d" * len(self.ids) % tuple(self.ids))[1:]]

    def array(self) -> Array:
        return np.array(self.ids, np.int32)

    def draw(self, width: int) -> Drawing:
        names, numbers = line(), line()
        for index, (label, token) in enumerate(
            zip(self.labels, self.ids[:_SHOWN_TOKENS], strict=False)
        ):
            size = min(max(cell_len(token_text(label)), len(str(token))), width)
            if names.cell_len + size > width:
                yield from (names, numbers)
                names, numbers = line(), line()
            names.append(fitted(Token(label), size), chip_style(index)).append(" ")
            numbers.append(f"{token:<{size}} ", GREY)
        yield from (names, numbers, "")
        cut = (
            f" The first {_SHOWN_TOKENS:,} are shown; a pipe gets all."
            if len(self.ids) > _SHOWN_TOKENS
            else ""
        )
        yield caption(f"{counted(len(self.ids), 'token')}.{cut}")


@dataclass
class ValueView(View):
    """One value, printed as it is."""

    name: str
    value: int | str
    origin: Origin = Result.origin

    def data(self) -> Mapping[str, Any]:
        return {self.name: self.value}

    def header(self) -> Sequence[str]:
        return [self.name]

    def rows(self) -> Iterable[Row]:
        return [[self.value]]

    def draw(self, width: int) -> Drawing:
        yield Text(visible(str(self.value)))


@dataclass
class MergesView(View):
    result: Merges

    def data(self) -> Mapping[str, Any]:
        return {
            "tokens": self.result.tokens.labels,
            "ids": self.result.tokens.ids,
            "words": self.result.words,
        }

    def header(self) -> Sequence[str]:
        return "word", "step", "rank", "pieces"

    def rows(self) -> Iterable[Row]:
        for word in self.result.words:
            states = [(None, word.start), *((merge.rank, merge.pieces) for merge in word.merges)]
            for step, (rank, pieces) in enumerate(states):
                yield Token(word.word), step, rank, " ".join(map(token_text, pieces))

    def draw(self, width: int) -> Drawing:
        for word in self.result.words:
            ids = " ".join(map(str, word.ids))
            yield title(f"{quoted(word.word)} becomes {counted(len(word.ids), 'token')}: {ids}")
            rows: list[list[str | Text]] = [["", Text("start", GREY), chips(word.start)]]
            rows += [
                [
                    f"{merge.rank:,}",
                    Text.assemble(short(merge.left), " + ", short(merge.right)),
                    chips(merge.pieces),
                ]
                for merge in word.merges
            ]
            yield from (table((">rank", "merge", "pieces"), rows), "")
        yield caption(MERGE_ORDER)


@dataclass
class CuttingsView(View):
    result: Cuttings
    counts_only: bool = False

    def data(self) -> Mapping[str, Any]:
        return {
            "models": [
                {
                    "model": each.model,
                    "count": len(each.tokens),
                    "tokens": each.tokens.labels,
                    "ids": each.tokens.ids,
                    "tokens_per_word": each.tokens_per_word,
                    "bytes_per_token": each.bytes_per_token,
                    "words": [{"word": word, "tokens": pieces} for word, pieces in each.words],
                    "most_fragmented": [word for word, _ in each.most_fragmented()],
                }
                for each in self.result.models
            ]
        }

    def header(self) -> Sequence[str]:
        return "model", "tokens", "tokens_per_word", "bytes_per_token"

    def rows(self) -> Iterable[Row]:
        return (
            [c.model, len(c.tokens), c.tokens_per_word, c.bytes_per_token]
            for c in self.result.models
        )

    def draw(self, width: int) -> Drawing:
        cuttings = self.result.models
        yield table(
            ("model", ">tokens", ">per word", ">bytes each"),
            (
                [
                    c.model,
                    f"{len(c.tokens):,}",
                    f"{c.tokens_per_word:.2f}",
                    f"{c.bytes_per_token:.2f}",
                ]
                for c in cuttings
            ),
        )
        if self.counts_only:
            return
        words = [word for word, _ in cuttings[0].words]
        yield ""
        if len(words) > _SHOWN_WORDS:
            yield title(f"The most fragmented of {len(words):,} words")
        label = widest(words, 18)
        yield table(
            ("word", *(each.model.rsplit("/")[-1] for each in cuttings)),
            (
                [Text(fitted(Token(words[i]), label)), *(chips(c.words[i][1]) for c in cuttings)]
                for i in self.shown_words()
            ),
        )
        if len(words) <= _SHOWN_WORDS:
            yield ""
            for each in cuttings:
                listed = ", ".join(
                    f"{word} ({len(pieces)})" for word, pieces in each.most_fragmented(3)
                )
                yield caption(f"Most fragmented by {each.model}: {listed or 'none'}")

    def shown_words(self) -> Sequence[int]:
        """The places of all the words, or in a long text of the most fragmented."""
        cuttings = self.result.models
        if len(words := cuttings[0].words) <= _SHOWN_WORDS:
            return range(len(words))
        worst = {word for each in cuttings for word, _ in each.most_fragmented(10)}
        return sorted({word: i for i, (word, _) in enumerate(words) if word in worst}.values())
