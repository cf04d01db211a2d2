"""How a run went, step by step."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any

from gptcli.training.record import Metric
from gptcli.views.chart import Chart, Series
from gptcli.views.style import caption, fitted, table, title
from gptcli.views.training import ACCURACY, accuracy_chart, accuracy_story, loss_chart
from gptcli.views.view import Cells, Drawing, Row, View, fields_of
lazy from gptcli.analysis.history import History


@dataclass
class HistoryView(View):
    runs: list[History]

    def data(self) -> Mapping[str, Any]:
        """The first run stands at the top level."""
        return fields_of(self.runs[0]) | ({"runs": self.runs} if len(self.runs) > 1 else {})

    def header(self) -> Sequence[str]:
        has_answers = any(accuracy_chart(run.metrics) for run in self.runs)
        names = [spec.name for spec in fields(Metric)]
        return ["model", *(name for name in names if has_answers or "accuracy" not in name)]

    def rows(self) -> Iterable[Row]:
        values = attrgetter(*self.header()[1:])
        return ((run.model, *values(metric)) for run in self.runs for metric in run.metrics)

    def draw(self, width: int) -> Drawing:
        chart, runs = self.chart(), self.runs
        if accuracy := self.accuracy_chart():
            yield from (title(accuracy.title), *accuracy.draw(width))
            yield from map(caption, self.accuracy_stories())
            yield ""
        yield from (title(chart.title), *chart.draw(width), "")
        if len(runs) > 1:
            yield table(*self.differences())
            return
        yield from (caption(self.settings()), "")
        checked = [metric for metric in runs[0].metrics if metric.val_bits_per_byte is not None]
        yield table(
            (">step", ">bits/byte", "sample"),
            (
                [
                    f"{m.step:,}",
                    f"{m.val_bits_per_byte:.2f}",
                    fitted(str(m.sample).replace("\n", "↵"), width - 20),
                ]
                for m in checked[:: math.ceil(len(checked) / 12) or 1]
            ),
        )

    def settings(self) -> str:
        return ", ".join(f"{name}\xa0{_spelled(x)}" for name, x in self.runs[0].settings.items())

    def differences(self) -> Cells:
        runs = self.runs
        names = dict.fromkeys(name for run in runs for name in run.settings)
        values = {name: [_spelled(run.settings.get(name, "-")) for run in runs] for name in names}
        best = [f"{min(m.val_bits_per_byte or 99 for m in run.metrics):.3f}" for run in runs]
        differing = [[name, *each] for name, each in values.items() if len(set(each)) > 1]
        header = ["what differs", *(run.model for run in runs)]
        return header, [*differing, ["bits per byte", *best]]

    def accuracy_chart(self) -> Chart | None:
        charts = {run.model: chart for run in self.runs if (chart := accuracy_chart(run.metrics))}
        if len(self.runs) == 1 or not charts:
            return next(iter(charts.values()), None)
        series = [Series(name, chart.series[1].points) for name, chart in charts.items()]
        return replace(next(iter(charts.values())), title=f"{ACCURACY}, held out", series=series)

    def accuracy_stories(self) -> list[str]:
        return [accuracy_story(run.metrics) for run in self.runs if len(self.runs) == 1]

    def chart(self) -> Chart:
        if len(self.runs) == 1:
            return loss_chart(self.runs[0].metrics)
        series = [
            Series(
                run.model,
                [(m.tokens, m.val_bits_per_byte) for m in run.metrics if m.val_bits_per_byte],
                marked=True,
            )
            for run in self.runs
        ]
        return Chart("Bits per byte on held-out text", "tokens trained on", "bits per byte", series)


def _spelled(value: object) -> str:
    return (
        " ".join(value)
        if isinstance(value, list)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )
