"""Generated text, and the tables that its tokens were drawn from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.table import Table
from rich.text import Text

from gptcli.generation.generate import Option, Sample
from gptcli.views.escaping import Token, prose, visible
from gptcli.views.style import BLUE, GREY, ORANGE, SERIES, bar, fitted, line, percent
from gptcli.views.view import Drawing, Row, View, fields_of, plain_row


@dataclass
class SampleView(View):
    sample: Sample
    show_prompt: bool = True

    def data(self) -> Mapping[str, Any]:
        return {
            name: value
            for name, value in fields_of(self.sample).items()
            if value or name != "steps"
        }

    def header(self) -> Sequence[str]:
        if self.sample.steps:
            return "step", "token", "id", "probability", "chosen"
        return "prompt", "text", "finish_reason"

    def rows(self) -> Iterable[Row]:
        sample = self.sample
        return [
            (step, Token(option.token), option.id, option.probability, int(option.chosen))
            for step, options in enumerate(sample.steps)
            for option in options
        ] or [(sample.prompt, sample.text, sample.finish_reason)]

    def plain(self) -> Iterable[str]:
        """One sample a line."""
        return super().plain() if self.sample.steps else [visible(self.sample.text)]

    def draw(self, width: int) -> Drawing:
        for step, options in enumerate(self.sample.steps):
            yield from draw_options(step, options, width)
        prompt = self.sample.prompt if self.show_prompt else ""
        yield Text.assemble((prose(prompt), "bold"), prose(self.sample.text))
        if len(self.sample.text) > width or "\n" in self.sample.text:
            yield ""


@dataclass
class SideBySideView(View):
    """Several models' samples for one prompt."""

    samples: Mapping[str, Sample]  # by model
    show_prompt: bool = True

    def data(self) -> Mapping[str, Any]:
        models = [{"model": name, **SampleView(x).data()} for name, x in self.samples.items()]
        return {"prompt": models[0]["prompt"], "models": models}

    def header(self) -> Sequence[str]:
        return "model", "prompt", "text", "finish_reason"

    def rows(self) -> Iterable[Row]:
        return ((name, x.prompt, x.text, x.finish_reason) for name, x in self.samples.items())

    def plain(self) -> Iterable[str]:
        return (plain_row([name, sample.text]) for name, sample in self.samples.items())

    def draw(self, width: int) -> Drawing:
        if self.show_prompt and (prompt := next(iter(self.samples.values())).prompt):
            yield Text(prose(prompt), "bold")
        names = [
            Text(visible(name), SERIES[n % len(SERIES)]) for n, name in enumerate(self.samples)
        ]
        texts = [Text(prose(sample.text.strip("\n"))) for sample in self.samples.values()]
        if width < 24 * len(names):  # too narrow for columns
            yield from (part for pair in zip(names, texts, strict=True) for part in pair)
        else:
            grid = Table.grid(padding=(0, 3))
            for _ in names:
                grid.add_column(width=(width + 3) // len(names) - 3, overflow="fold")
            grid.add_row(*names)
            grid.add_row(*texts)
            yield grid
        yield ""


def draw_options(step: int, options: list[Option], width: int) -> Drawing:
    for row, option in enumerate(options):
        yield line(
            (f"{'' if row else step:>4} ", GREY),
            (
                ("→ " if option.chosen else "  ") + fitted(Token(option.token), 16),
                "bold" if option.chosen else "",
            ),
            f"{percent(option.probability):>7} ",
            bar(option.probability, width - 32, ORANGE if option.chosen else BLUE),
        )
    yield ""
