"""Head scores against the steps of a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

from gptcli.analysis.head_history import FORMED, HeadHistory
from gptcli.analysis.heads import BEHAVIOURS
from gptcli.views.chart import Chart, Series
from gptcli.views.heads import MEANINGS
from gptcli.views.style import caption, table, title
from gptcli.views.view import Drawing, Row, View, fields_of

LIMITS = (
    "The scores show where heads look on repeated random tokens, not that the model uses them on "
    "real text, nor what happened between snapshots."
)
_DRAWN = 4  # heads in a chart


@dataclass
class HeadHistoryView(View):
    result: HeadHistory

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "step", "layer", "head", *BEHAVIOURS

    def rows(self) -> Iterable[Row]:
        return ((x.step, *astuple(head)) for x in self.result.snapshots for head in x.heads)

    def draw(self, width: int) -> Drawing:
        yield from (title(self.heading()), caption(f"On {self.text()}."), "")
        for chart in (self.chart("induction"), self.chart("previous_token"), *self.loss_charts()):
            yield from (title(chart.title), *chart.draw(width, 6), "")
        yield table(
            ("kind", f">above {FORMED:.0%} by step", ">best at the end", ">score"),
            map(self._summary, self.behaviours()),
        )
        yield from ("", caption(LIMITS))

    def heading(self) -> str:
        steps, at = [x.step for x in self.result.snapshots], self.result.appears["induction"]
        if at is None:
            return f"No induction head has appeared by step {steps[-1]:,}"
        if at == steps[0]:
            return f"An induction head is there at step {at:,}, the first snapshot"
        return f"An induction head appears between steps {steps[steps.index(at) - 1]:,} and {at:,}"

    def text(self) -> str:
        return (
            f"{self.result.length} random tokens, followed by the same {self.result.length} again"
        )

    def behaviours(self) -> list[str]:
        return sorted(BEHAVIOURS, key=lambda behaviour: behaviour != "induction")

    def chart(self, behaviour: str) -> Chart:
        """Of the heads that score highest at any step."""
        snapshots = self.result.snapshots
        series = [
            Series(
                f"{head.layer}.{head.head}",
                [(x.step, getattr(x.heads[index], behaviour)) for x in snapshots],
                marked=len(snapshots) <= 24,
            )
            for index, head in enumerate(snapshots[0].heads)
        ]
        series.sort(key=lambda each: -max(score for _, score in each.points))
        name = f"{_spelled(behaviour).capitalize()}: {MEANINGS[BEHAVIOURS.index(behaviour)]}"
        frame = [(snapshots[0].step, 0), (snapshots[0].step, 1)]
        return Chart(name, "step", "share of attention", series[:_DRAWN], frame=frame)

    def loss_charts(self) -> list[Chart]:
        """None for an encoder."""
        snapshots = self.result.snapshots
        first = [(x.step, x.first_loss) for x in snapshots if x.first_loss is not None]
        repeat = [(x.step, x.repeat_loss) for x in snapshots if x.repeat_loss is not None]
        series = [Series("random tokens", first), Series("their repetition", repeat)]
        return [Chart("Loss: the gap is copying", "step", "nats a token", series)] if first else []

    def _summary(self, behaviour: str) -> list[str]:
        best = max(self.result.snapshots[-1].heads, key=lambda head: getattr(head, behaviour))
        step, score = self.result.appears[behaviour], getattr(best, behaviour)
        when = "never" if step is None else f"{step:,}"
        return [_spelled(behaviour), when, f"{best.layer}.{best.head}", f"{score:.2f}"]


def _spelled(behaviour: str) -> str:
    return behaviour.replace("_", " ")
