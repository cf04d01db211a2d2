"""The `inspect` views that find which parts of a model do what."""

from typing import Annotated, Literal

import typer

from gptcli.cli.command import Common
from gptcli.cli.models import Running
from gptcli.cli.output import Output
from gptcli.cli.source import Source, TextArgument

Target = Annotated[
    str, typer.Option(metavar="TOKEN", show_default=False, help="The next token to explain.")
]
Versus = Annotated[
    str | None, typer.Option(metavar="TOKEN", help="Explain the target's lead over this one.")
]


def why_command(
    source: Source,
    running: Running,
    out: Output,
    common: Common,
    target: Target,
    text: TextArgument = None,
    versus: Versus = None,
    method: Annotated[
        Literal["occlusion", "integrated-gradients"],
        typer.Option(help="Replace each input token in turn, or fade them all in together."),
    ] = "occlusion",
    measure: Annotated[
        int, typer.Option(min=1, metavar="N", help="In a long text, replace at least N tokens.")
    ] = 10,
) -> None:
    """Split a logit among the heads, the MLPs and the input tokens.

    \b
    Examples:
      gpt inspect why "il gatto mangia il" --target topo
      gpt inspect why "il gatto mangia il" --target topo --versus cane
      gpt inspect why "il gatto mangia il" --target topo --method integrated-gradients
    """
    from gptcli.views.causes import AttributionView

    model, seed = running.load(), common.seed or 0
    results = (
        model.why(one, target, versus, method=method, measure=measure, seed=seed)
        for one in source.texts(text)
    )
    out.show(map(AttributionView, results), many=source.lines)


def patch_command(
    running: Running,
    out: Output,
    clean: Annotated[str, typer.Argument(metavar="CLEAN", help="A text that leads to the target.")],
    corrupt: Annotated[
        str, typer.Argument(metavar="CORRUPT", help="One of as many tokens that does not.")
    ],
    target: Target,
    versus: Versus = None,
    by: Annotated[
        Literal["position", "head"], typer.Option(help="Patch each token's stream, or each head.")
    ] = "position",
) -> None:
    """Copy parts of a clean run into a corrupt one, to find what matters.

    \b
    Examples:
      gpt inspect patch "il gatto mangia il" "il re mangia il" --target topo --versus pane
      gpt inspect patch "il gatto mangia il" "il re mangia il" --target topo --by head
    """
    from gptcli.text.reading import read_argument
    from gptcli.views.causes import PatchingView

    texts = read_argument(clean), read_argument(corrupt)
    out.show([PatchingView(running.load().patch(*texts, target, versus, by=by))])
