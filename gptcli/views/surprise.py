"""Surprise: of each token, of each word, across models, and against context."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from rich.text import Text

from gptcli.analysis.surprise import ContextUse, Score, WordScore
from gptcli.arrays import Array
from gptcli.text.lines import excerpt
from gptcli.views.chart import Chart, Series
from gptcli.views.escaping import Token
from gptcli.views.style import (
    SERIES,
    bar,
    caption,
    chips,
    counted,
    heat_colour,
    percent,
    short,
    table,
    title,
)
from gptcli.views.view import Cells, Drawing, Row, View

_LISTED, _WORST, _CHIPS = 32, 12, 40


def score_data(score: Score) -> dict[str, Any]:
    """The long lists are made as they are written."""
    tokens, logprobs = score.tokens, _logprobs(score)
    return {
        "model": score.model,
        "loss": score.loss,
        "perplexity": score.perplexity,
        "bits_per_byte": score.bits_per_byte,
        "tokens": (
            {"token": label, "id": token, "logprob": logprob}
            for label, token, logprob in zip(tokens.labels, tokens.ids, logprobs, strict=True)
        ),
        "words": score.words(),
    }


def _logprobs(score: Score) -> Iterator[float | None]:
    return chain([None], map(float, -score.losses))


@dataclass
class ScoreView(View):
    """One model is shown by token, or by word on request; several are lined up by word."""

    scores: list[Score]
    by_word: bool = False
    totals_only: bool = False  # one row for the whole text, when there are many texts

    def data(self) -> Mapping[str, Any]:
        each = [score_data(score) for score in self.scores]
        return {"text": self.scores[0].tokens.text} | (
            each[0] if len(each) == 1 else {"models": each}
        )

    def array(self) -> Array | None:
        return -self.scores[0].losses if len(self.scores) == 1 else None

    def header(self) -> Sequence[str]:
        if self.totals_only:
            return "model", "loss", "perplexity", "bits_per_byte", "text"
        if self.shows_words:
            return [
                "word",
                *(f"{s.model} {what}" for s in self.scores for what in ("tokens", "bits")),
            ]
        return "position", "token", "id", "logprob"

    def rows(self) -> Iterable[Row]:
        if self.totals_only:
            return (
                (s.model, s.loss, s.perplexity, s.bits_per_byte, s.tokens.text) for s in self.scores
            )
        if self.shows_words:
            return (
                [Token(word[0].word), *(x for w in word for x in (len(w.tokens), w.bits))]
                for word in self._words()
            )
        tokens, logprobs = self.scores[0].tokens, _logprobs(self.scores[0])
        return zip(range(len(tokens)), map(Token, tokens.labels), tokens.ids, logprobs, strict=True)

    def draw(self, width: int) -> Drawing:
        if self.totals_only:
            yield title(excerpt(self.scores[0].tokens.text, 4 * width))
        else:
            long = len(self.scores[0].tokens) > _LISTED
            yield from (
                self._draw_words(width) if self.shows_words or long else self._draw_tokens(width)
            )
            yield ""
        yield table(*self.totals())
        yield from map(caption, self.notes())

    def totals(self) -> Cells:
        return ("model", ">tokens", ">loss", ">perplexity", ">bits per byte"), [
            [
                s.model,
                f"{len(s.tokens):,}",
                f"{s.loss:.3f}",
                f"{s.perplexity:,.1f}",
                f"{s.bits_per_byte:.3f}",
            ]
            for s in self.scores
        ]

    def notes(self) -> Iterator[str]:
        if len(self.scores) > 1 and not self.totals_only:
            yield "Compare bits per byte: loss and perplexity depend on the size of a token."
        for s in self.scores:
            if len(s.losses) > s.window:
                yield f"{s.model} read the text in consecutive windows of {s.window:,} tokens."

    def shown_words(self) -> tuple[list[tuple[WordScore, ...]], int]:
        """All of them, or in a long text the most surprising; and how many there are."""
        words = list(islice(self._words(), _LISTED + 1))
        return (words, len(words)) if len(words) <= _LISTED else _worst(self._words())

    @property
    def shows_words(self) -> bool:
        return self.by_word or len(self.scores) > 1

    def _words(self) -> Iterator[tuple[WordScore, ...]]:
        return zip(*(score.words() for score in self.scores), strict=True)

    def _draw_tokens(self, width: int) -> Drawing:
        labels, bits = self.scores[0].tokens.labels, (self.scores[0].losses / math.log(2)).tolist()
        most = max(*bits, 12.0)
        rows: list[list[str | Text]] = [
            [short(labels[0]), "", "", caption("nothing comes before it")]
        ]
        rows += [
            [
                short(label),
                percent(2**-x),
                f"{x:.1f}",
                bar(x / most, width - 42, heat_colour(x / most)),
            ]
            for label, x in zip(labels[1:], bits, strict=True)
        ]
        yield from (
            title("Surprise of each token"),
            "",
            table(("token", ">probability", ">bits", ""), rows),
        )

    def _draw_words(self, width: int) -> Drawing:
        (words, count), heading = self.shown_words(), "Surprise of each word, in bits"
        if count > _LISTED:
            heading = f"The most surprising of {count:,} words, in bits"
        most = max(w.bits or 1e-9 for word in words for w in word) if words else 1
        room = (width - 16) // len(self.scores) - 26

        def cells(word: WordScore, colour: str) -> list[str | Text]:
            drawn = [bar((word.bits or 0) / most, room, colour)] if room > 2 else []
            return [
                chips(word.tokens[:_CHIPS] + ["…"] * (len(word.tokens) > _CHIPS)),
                "first" if word.bits is None else f"{word.bits:.1f}",
                *drawn,
            ]

        header = [
            name
            for s in self.scores
            for name in (s.model.rsplit("/")[-1], ">bits", "")[: 2 + (room > 2)]
        ]
        rows = (
            [
                short(word[0].word, 14),
                *(cell for i, w in enumerate(word) for cell in cells(w, SERIES[i % len(SERIES)])),
            ]
            for word in words
        )
        yield from (title(heading), "", table(["word", *header], rows))


def view_of_scores(scores: list[Score], by_word: bool = False, totals_only: bool = False) -> View:
    return ContextView(scores) if scores[0].by_position else ScoreView(scores, by_word, totals_only)


def _worst(words: Iterable[tuple[WordScore, ...]]) -> tuple[list[tuple[WordScore, ...]], int]:
    """The most surprising ones, each at its worst, and how many words there are in all."""

    def bits(word: tuple[WordScore, ...]) -> float:
        return max(each.bits or 0 for each in word)

    worst: dict[str, tuple[WordScore, ...]] = {}
    count = 0
    for word in words:
        worst[word[0].word] = max(word, worst.get(word[0].word, word), key=bits)
        count += 1
    return sorted(worst.values(), key=bits, reverse=True)[:_WORST], count


@dataclass
class ContextView(View):
    scores: list[Score]

    @property
    def uses(self) -> list[ContextUse]:
        return [score.by_position for score in self.scores if score.by_position]

    def data(self) -> Mapping[str, Any]:
        each = [
            score_data(score)
            | {
                "by_position": [
                    {"context": w, "loss": x} for w, x in zip(use.windows, use.losses, strict=True)
                ]
            }
            for score, use in zip(self.scores, self.uses, strict=True)
        ]
        return each[0] if len(each) == 1 else {"models": each}

    def header(self) -> Sequence[str]:
        return "model", "context", "loss"

    def rows(self) -> Iterable[Row]:
        return ((series.name, *point) for series in self.chart().series for point in series.points)

    def draw(self, width: int) -> Drawing:
        chart = self.chart()
        yield from (title(chart.title), "", *chart.draw(width))
        for use, note in zip(self.uses, self.notes(), strict=True):
            points = zip(use.windows, use.losses, strict=True)
            yield from ("", Text("  ".join(f"{w:,}:\xa0{x:.2f}" for w, x in points)), caption(note))

    def notes(self) -> Iterator[str]:
        for score, use in zip(self.scores, self.uses, strict=True):
            best, worst = min(use.losses), use.losses[0]
            enough = next(
                w
                for w, x in zip(use.windows, use.losses, strict=True)
                if x <= best + 0.1 * (worst - best)
            )
            yield (
                f"{score.model} gets nine tenths of its gain from a window of "
                f"{counted(enough, 'token')}. "
                f"Each point scores the same {counted(use.tokens, 'token')}, cut "
                "into windows of that size."
            )

    def chart(self) -> Chart:
        series = [
            Series(score.model, list(zip(use.windows, use.losses, strict=True)), marked=True)
            for score, use in zip(self.scores, self.uses, strict=True)
        ]
        return Chart(
            "Loss against the amount of context",
            "window, in tokens",
            "loss, in nats a token",
            series,
            log_x=True,
        )
