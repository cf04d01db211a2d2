"""The `inspect` views of learning."""

from collections.abc import Iterator
from typing import Annotated

import typer

import gptcli
from gptcli.cli.bars import progress_bar
from gptcli.cli.command import Common
from gptcli.cli.embed import Axes, parse_axes
from gptcli.cli.models import Choice, Device, Running
from gptcli.cli.output import Output
from gptcli.cli.source import Source, TextArgument
from gptcli.errors import UsageError
lazy from gptcli.text.reading import read_argument
lazy from gptcli.views.head_history import HeadHistoryView
lazy from gptcli.views.history import HistoryView
lazy from gptcli.views.learning_step import LearningStepView
lazy from gptcli.views.word_map import DriftView


def training_command(
    choice: Choice,
    out: Output,
    common: Common,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORD", show_default=False, help="The words for --map."),
    ] = None,
    as_map: Annotated[
        bool, typer.Option("--map", help="Show these words' embeddings drifting.")
    ] = False,
    axes: Axes = "0,1",
    heads: Annotated[
        bool, typer.Option("--heads", help="Score the heads of each snapshot, to see them form.")
    ] = False,
    device: Device = None,
) -> None:
    """Show how training went. Several -m overlay their runs.

    --heads needs a run with --snapshots, or several -m MODEL@STEP or OWNER/NAME@REVISION.

    \b
    Examples:
      gpt inspect training
      gpt inspect training --map re regina uomo donna gatto cane pizza pasta
    """
    if words and not as_map:
        raise UsageError("Name a run with -m, or put --map before the words.")
    if heads and as_map:
        raise UsageError("Choose --heads or --map, not both.")
    if heads:

        def views() -> Iterator[HeadHistoryView]:
            with progress_bar("scoring the snapshots", 1) as show:
                result = gptcli.head_history(
                    choice.names(), seed=common.seed or 0, device=device, progress=show
                )
            yield HeadHistoryView(result)

        out.show(views())
    elif as_map:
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
    model = running.load()
    out.show(
        (LearningStepView(model.learn(one, lr=lr)) for one in source.texts(text)), many=source.lines
    )
