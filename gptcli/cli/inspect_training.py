"""The `inspect` views of learning."""

from typing import Annotated

import typer

import gptcli
from gptcli.cli.embed import Axes, parse_axes
from gptcli.cli.models import Choice, Running
from gptcli.cli.output import Output
from gptcli.cli.source import Source, TextArgument
from gptcli.errors import UsageError


def training_command(
    choice: Choice,
    out: Output,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORD]...", show_default=False, help="The words for --map."),
    ] = None,
    as_map: Annotated[
        bool, typer.Option("--map", help="Show these words' embeddings drifting.")
    ] = False,
    axes: Axes = "0,1",
) -> None:
    """Show how training went. Several -m overlay their runs.

    \b
    Examples:
      gpt inspect training
      gpt inspect training --map re regina uomo donna gatto cane pizza pasta
    """
    from gptcli.text.reading import read_argument
    from gptcli.views.training import HistoryView
    from gptcli.views.word_map import DriftView

    if words and not as_map:
        raise UsageError("Name a run with -m, or put --map before the words.")
    if as_map:
        listed = [word for argument in words or [] for word in read_argument(argument).split()]
        out.show([DriftView(gptcli.drift(listed, choice.name(), axes=parse_axes(axes)))])
    else:
        out.show([HistoryView([gptcli.history(name) for name in choice.names()])])


def learn_command(
    source: Source,
    running: Running,
    out: Output,
    text: TextArgument = None,
    lr: Annotated[
        float | None,
        typer.Option(metavar="X", help="The learning rate. [default: one that lowers the loss]"),
    ] = None,
) -> None:
    """Take one learning step on a text, in memory, and show what changes.

    \b
    Examples:
      gpt inspect learn "il topo mangia il gatto"
      gpt inspect learn "il topo mangia il gatto" --lr 0.5
    """
    from gptcli.views.learning_step import LearningStepView

    model = running.load()
    out.show(
        (LearningStepView(model.learn(one, lr=lr)) for one in source.texts(text)), many=source.lines
    )
