"""A run's closing report, and its charts."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gptcli.text.lines import excerpt
from gptcli.training.record import Metric, Report
from gptcli.views.chart import Chart, Series
from gptcli.views.escaping import prose, visible
from gptcli.views.style import caption, percent, title
from gptcli.views.view import Drawing, Row, View
lazy from gptcli.training.events import Trained

ACCURACY, _LEARNED = "Share of whole answers that are right", 0.9


def loss_chart(metrics: Sequence[Metric]) -> Chart:
    training = [(m.step, m.train_loss) for m in metrics if m.train_loss is not None]
    held_out = [(m.step, m.val_loss) for m in metrics if m.val_loss is not None]
    series = [Series("training text", training), Series("held-out text", held_out, marked=True)]
    return Chart("Loss, in nats a token", "step", "loss, in nats a token", series)


def accuracy_chart(metrics: Sequence[Metric]) -> Chart | None:
    """For a run with --answer-after."""
    training = [(m.step, m.train_accuracy) for m in metrics if m.train_accuracy is not None]
    held_out = [(m.step, m.val_accuracy) for m in metrics if m.val_accuracy is not None]
    series = [Series("training lines", training), Series("held-out lines", held_out)]
    chart = Chart(ACCURACY, "step", "right answers", series, frame=[(0, 0), (0, 1)])
    return chart if held_out else None


def accuracy_story(metrics: Sequence[Metric]) -> str:
    def passing(lines: str, shares: Iterable[tuple[int, float | None]]) -> str:
        step = next((step for step, share in shares if (share or 0) >= _LEARNED), None)
        when = f"never reached {_LEARNED:.0%}"
        return f"{lines} {when if step is None else f'reached {_LEARNED:.0%} by step {step:,}'}"

    training = passing("Training accuracy", ((m.step, m.train_accuracy) for m in metrics))
    held_out = passing("held-out accuracy", ((m.step, m.val_accuracy) for m in metrics))
    return (
        f"{training}; {held_out}. The first alone can be memory. The second shows a rule for "
        "lines like these, but not for longer or other ones."
    )


@dataclass
class ReportView(View):
    report: Trained

    def data(self) -> Mapping[str, Any]:
        return {spec.name: getattr(self.report, spec.name) for spec in fields(Report)}

    def header(self) -> Sequence[str]:
        return "name", "value"

    def rows(self) -> Iterable[Row]:
        data = dict(self.data())
        answers, snapshots = data.pop("answers"), data.pop("snapshots")
        if data["val_accuracy"] is None:
            del data["train_accuracy"], data["val_accuracy"]
        data |= {"snapshots": " ".join(map(str, snapshots))} if snapshots else {}
        return [*data.items(), *(item for answer in answers for item in answer.items())]

    def draw(self, width: int) -> Drawing:
        r = self.report
        accuracy = accuracy_chart(r.metrics)
        yield from (*(accuracy or loss_chart(r.metrics)).draw(width, 8), "")
        yield title(self.heading())
        if accuracy:
            yield Text(accuracy_story(r.metrics))
        elif r.fine_tuned and not r.conversations:
            checked = [m.val_bits_per_byte for m in r.metrics if m.val_bits_per_byte]
            lower = 1 - min(checked) / checked[0]
            yield Text(f"That is {lower:.1%} lower than before fine-tuning. {self._seen()}")
        yield from (caption(self.effort()), "")
        for answer in r.answers:
            yield from (_answer_table(answer, width, r.val_loss_before is not None), "")
        if not r.answers:
            yield from (Padding(Text(prose(r.sample.strip()), "italic"), (0, 2), expand=False), "")
        if r.snapshots:
            yield Text(visible(self._snapshots()))
        yield Text(f"Saved in {visible(r.model)}. Try next:")
        yield title(f"  {self.next_command()}")

    def heading(self) -> str:
        r = self.report
        if r.conversations or r.val_accuracy is not None:
            return self.summary()
        on = "a sample of the held-out text" if r.val_is_sample else "held-out text"
        on = on if r.val_is_new else "text that it also trained on"
        return f"{r.val_bits_per_byte:.3f} bits per byte on {on} (loss {r.val_loss:.3f})"

    def effort(self) -> str:
        r = self.report
        return (
            f"{r.parameters:,} parameters, {r.steps:,} steps, {r.seconds:.1f} s, "
            f"{r.tokens_per_second:,.0f} tokens/s"
        )

    def next_command(self) -> str:
        if self.report.val_accuracy is not None:  # it has learned no questions to make up
            return f"gpt inspect training -m {shlex.quote(self.report.model)}"
        chat = " --chat" * bool(self.report.conversations)
        return f"gpt generate -m {shlex.quote(self.report.model)}{chat}"

    def summary(self) -> str:
        r = self.report
        if r.val_accuracy is not None:
            lines = "held-out lines" if r.val_is_new else "“held-out” lines that it also trained on"
            return (
                f"Right answers: {r.val_accuracy:.1%} on {'a sample of the ' * r.val_is_sample}"
                f"{lines}, {r.train_accuracy or 0:.1%} on training lines."
            )
        if not r.conversations:
            return f"{r.val_bits_per_byte:.3f} bits per byte."
        before = "" if r.val_loss_before is None else f"{r.val_loss_before:.3f} → "
        some = "some " * r.val_is_sample
        return f"Loss on {some}held-out answers: {before}{r.val_loss:.3f}. {self._seen()}"

    def _snapshots(self) -> str:
        steps, model = self.report.snapshots, self.report.model
        if len(steps) == 1:
            return f"One snapshot: -m {model}@{steps[0]}."
        return f"{len(steps):,} snapshots, from -m {model}@{steps[0]} to -m {model}@{steps[-1]}."

    def _seen(self) -> str:
        r = self.report
        what = f"{r.conversations:,} conversations" if r.conversations else "text"
        if r.passes < 0.995:
            return f"It saw {percent(r.passes)} of the {what}."
        return f"It saw all of the {what}, {r.passes:,.1f} times over."


def _answer_table(answer: Mapping[str, str], width: int, shows_before: bool) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for name, text in answer.items():
        if shows_before or name != "before":
            shown = prose(excerpt(" ".join(text.split()), 2 * width))
            grid.add_row(caption(name), Text(shown, "bold" if name == "question" else ""))
    return grid
