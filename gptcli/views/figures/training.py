"""Learning: a whole run, and one step."""

import math

from gptcli.result import Origin
from gptcli.text.lines import excerpt
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import joint_origin, some_of
from gptcli.views.history import HistoryView
from gptcli.views.learning_step import LearningStepView
from gptcli.views.style import percent
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.table import Prose, Table
from gptcli.views.training import ReportView, accuracy_chart, accuracy_story, loss_chart

_TOKENS, _SAMPLES = 16, 6


def report(view: ReportView) -> Figure:
    result = view.report
    sections = [Section(Plot(loss_chart(result.metrics), 220))]
    if accuracy := accuracy_chart(result.metrics):
        plot = Plot(accuracy, 220, percent=True)
        sections.insert(0, Section(plot, note=accuracy_story(result.metrics)))
    sections += [
        Section(Table(("", ""), [[name, excerpt(text, 300)] for name, text in answer.items()]))
        for answer in result.answers
    ] or [Section(Prose(result.sample.strip().expandtabs(4)), "A sample")]
    return Figure(view.heading(), Origin(result.model), sections, inputs={"Run": view.effort()})


def history(view: HistoryView) -> Figure:
    chart, runs = view.chart(), view.runs
    sections = []
    if accuracy := view.accuracy_chart():
        plot = Plot(accuracy, 260, percent=True)
        sections.append(Section(plot, accuracy.title, " ".join(view.accuracy_stories())))
    if len(runs) > 1:
        sections += [Section(Plot(chart)), Section(Table(*view.differences()))]
        return Figure(chart.title, joint_origin(runs), sections)
    checked = [metric for metric in runs[0].metrics if metric.val_bits_per_byte is not None]
    chosen = [*checked[: -1 : math.ceil(len(checked) / _SAMPLES) or 1], *checked[-1:]]
    rows = [
        [
            f"{m.step:,}",
            f"{m.val_bits_per_byte:.2f}",
            excerpt((m.sample or "").replace("\n", "↵"), 90),
        ]
        for m in chosen
    ]
    sections += [
        Section(Plot(chart, 260), chart.title if accuracy else ""),
        Section(Table((">step", ">bits a byte", "sample"), rows)),
    ]
    return Figure("How training went", runs[0].origin, sections, f"Settings: {view.settings()}.")


def learning_step(view: LearningStepView) -> Figure:
    result, weight = view.result, view.result.example
    parts = [x.part if x.layer is None else f"{x.part} {x.layer}" for x in result.gradients]
    sizes = {"": [part.norm for part in result.gradients]}
    tokens = result.tokens[:_TOKENS]
    chances = {
        "before": [token.probability_before for token in tokens],
        "after": [token.probability_after for token in tokens],
    }
    labels = [token_text(token.token) for token in tokens]
    return Figure(
        f"One step of learning: loss {result.loss_before:.3f} → {result.loss_after:.3f}",
        result.origin,
        [
            Section(
                Bars(parts, sizes, "length of the gradient", "{:.3f}".format),
                "How much the loss depends on each part",
                half=True,
            ),
            Section(
                Bars(labels, chances, "probability", percent, percent=True),
                "Each right next token",
                some_of(len(tokens), len(result.tokens), "tokens"),
                half=True,
            ),
        ],
        f"Every weight moves against its gradient. {weight.name}{weight.index} moves most: "
        f"{weight.before:.6f} − {result.lr:.3g} × {weight.gradient:.4f} = {weight.after:.6f}.",
        changes=[f"learning rate {result.lr:.3g}"],
    )
