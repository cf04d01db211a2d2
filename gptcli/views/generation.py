"""Generated text, and the tables that its tokens were drawn from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gptcli.generation.generate import Option, Sample
from gptcli.views.escaping import Token, prose, visible
from gptcli.views.style import BLUE, GREY, ORANGE, bar, fitted, line, percent
from gptcli.views.view import Drawing, Row, View, fields_of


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
