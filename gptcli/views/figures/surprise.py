"""Surprise: of each token, of each word, across models, and against context."""

import math

from gptcli.analysis.surprise import Score
from gptcli.text.lines import excerpt
from gptcli.views.answers import ChatScoreView
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import joint_origin, some_of
from gptcli.views.style import percent
from gptcli.views.surprise import ContextView, ScoreView
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.chips import Chips
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.shading import Scale
from gptcli.views.svg.table import Table

_AS_BARS, _TOKENS, _MISSES = 18, 400, 5
_BITS = "surprise, in bits"
_NO_GUESS = "nothing comes before it"


def score(view: ScoreView) -> Figure:
    unit = "word" if view.shows_words else "token"
    return Figure(
        f"Surprise of each {unit}",
        joint_origin(view.scores),
        [
            _words(view) if view.shows_words else _tokens(view.scores[0]),
            Section(Table(*view.totals())),
        ],
        " ".join(["Each bit of surprise halves the probability.", *view.notes()]),
    )


def _tokens(result: Score) -> Section:
    labels = result.tokens.labels[:_TOKENS]
    bits = (result.losses[: _TOKENS - 1] / math.log(2)).tolist()
    if len(labels) <= _AS_BARS:
        series = {"": [_NO_GUESS, *bits]}
        return Section(Bars(list(map(token_text, labels)), series, _BITS, "{:.1f}".format))
    under = ["–", *(f"{x:.1f}" for x in bits)]
    chips = Chips(labels, under, [0, *bits], Scale(_BITS, max(*bits, 12.0)))
    return Section(chips, note=some_of(len(labels), len(result.tokens), "tokens"))


def _words(view: ScoreView) -> Section:
    words, count = view.shown_words()
    series = {
        each.model: [_NO_GUESS if word[i].bits is None else word[i].bits or 0.0 for word in words]
        for i, each in enumerate(view.scores)
    }
    bars = Bars([token_text(word[0].word) for word in words], series, _BITS, "{:.1f}".format)
    return Section(bars, note=some_of(len(words), count, "words", "most surprising"))


def context_use(view: ContextView) -> Figure:
    chart = view.chart()
    return Figure(
        chart.title, joint_origin(view.scores), [Section(Plot(chart))], " ".join(view.notes())
    )


def chat_score(view: ChatScoreView) -> Figure:
    scores, last = view.scores, view.scores[-1]
    names = [each.model for each in scores]
    losses = Bars(names, {"": [x.loss for x in scores]}, "loss, in nats a token", "{:.3f}".format)
    exact = Bars(names, {"": [x.exact for x in scores]}, "exact answers", percent, percent=True)
    sections = [Section(losses, half=True), Section(exact, half=True)]
    if misses := sorted((x for x in last.answers if not x.exact), key=lambda x: -x.loss)[:_MISSES]:
        rows = [
            [f"{x.line:,}", f"{x.loss:.2f}", excerpt(x.question, 160), excerpt(x.answer, 160)]
            for x in misses
        ]
        hardest = Table((">line", ">loss", "question", "answer in the file"), rows)
        sections.append(Section(hardest, f"What {last.model} finds hardest"))
    return Figure(
        f"The assistant's {len(last.answers):,} answers, scored",
        joint_origin(scores),
        sections,
        "An answer is exact if greedy decoding gives it word for word.",
        inputs={"First": last.answers[0].question},
    )
