"""The `inspect` views of a model's shape. None of them runs it."""

from typing import Annotated, Literal

import typer

import gptcli
from gptcli.cli.models import Choice
from gptcli.cli.output import Output
lazy from gptcli.views.architecture import CostView, SummaryView
lazy from gptcli.views.positions import PositionsView

Size = Annotated[
    int | None, typer.Option(min=1, max=10**9, metavar="N", help="Set this size by hand.")
]


def summary_command(choice: Choice, out: Output) -> None:
    """Show the architecture, the parameters by part, and the tensors.

    \b
    Examples:
      gpt inspect
      gpt inspect -m gpt2 --json
    """
    out.show([SummaryView(gptcli.summary(choice.name()))])


def positions_command(
    choice: Choice,
    out: Output,
    kind: Annotated[
        Literal["sinusoidal", "rope"] | None,
        typer.Option(help="Show this scheme, not the model's."),
    ] = None,
    width: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="Numbers in each vector, with --kind. [default: 64]"),
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Positions. [default: the model's, up to 1,024; 64 with --kind]",
        ),
    ] = None,
) -> None:
    """Show position vectors, and how alike they are.

    \b
    Examples:
      gpt inspect positions
      gpt inspect positions --kind sinusoidal --width 64 --context 100
    """
    code = gptcli.positions(choice.name(), kind=kind, width=width, context=context)
    out.show([PositionsView(code)])


def cost_command(
    choice: Choice,
    out: Output,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A published shape: gpt2, gpt2-medium, gpt2-large, gpt2-xl, gpt3."
        ),
    ] = None,
    layers: Size = None,
    heads: Size = None,
    width: Size = None,
    vocab_size: Size = None,
    context: Annotated[
        list[int] | None,
        typer.Option(
            min=1,
            max=10**9,
            metavar="N",
            help="The model's context; several are the lengths to list.",
        ),
    ] = None,
) -> None:
    """Count parameters, arithmetic and memory against context length.

    Sizes given by hand change the preset or the model; alone, they change GPT-2.

    \b
    Examples:
      gpt inspect cost --preset gpt3
      gpt inspect cost --layers 24 --width 2048 --heads 16 --context 4096
    """
    sizes = {"layers": layers, "heads": heads, "width": width, "vocab_size": vocab_size}
    out.show([CostView(gptcli.cost(choice.name(), preset=preset, context=context or (), **sizes))])
