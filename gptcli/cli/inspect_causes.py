"""The `inspect` views that find which parts of a model do what."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

import typer

from gptcli.cli.bars import progress_bar
from gptcli.cli.command import Common
from gptcli.cli.models import Running
from gptcli.cli.output import Output
from gptcli.cli.source import Encoding, Source, TextArgument
from gptcli.errors import UsageError
lazy from gptcli.text.reading import read_argument
lazy from gptcli.views.attribution import AttributionView
lazy from gptcli.views.circuit import CircuitView
lazy from gptcli.views.patching import PatchingView

Target = Annotated[str | None, typer.Option(metavar="TOKEN", help="The next token to explain.")]
Versus = Annotated[
    str | None, typer.Option(metavar="TOKEN", help="Explain the target's lead over this one.")
]
Pairs = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="Take the mean over its records: clean, corrupt, target, versus."
    ),
]
Clean = Annotated[
    str,
    typer.Argument(metavar="CLEAN", show_default=False, help="A text that leads to the target."),
]
Corrupt = Annotated[
    str,
    typer.Argument(
        metavar="CORRUPT", show_default=False, help="One of as many tokens that does not."
    ),
]


def why_command(
    source: Source,
    running: Running,
    out: Output,
    common: Common,
    text: TextArgument = None,
    target: Target = None,
    versus: Versus = None,
    pairs: Pairs = None,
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
      gpt inspect why --pairs examples/accordo.jsonl
    """
    if pairs is not None and (source.input or source.lines):
        raise UsageError("--pairs takes the place of -i and --lines.")
    if pairs is None and target is None:
        raise UsageError("Name the next token with --target, or give --pairs.")

    def views() -> Iterator[AttributionView]:
        why = partial(running.load().why, target=target, versus=versus, method=method)
        if pairs is None:
            for one in source.texts(text):
                yield AttributionView(why(one, measure=measure, seed=common.seed or 0))
            return
        with progress_bar("running the pairs", 1) as progress:
            result = why(text or "", pairs=pairs, encoding=source.encoding, progress=progress)
        yield AttributionView(result)

    out.show(views(), many=source.lines)


def patch_command(
    running: Running,
    out: Output,
    clean: Clean = "",
    corrupt: Corrupt = "",
    target: Target = None,
    versus: Versus = None,
    pairs: Pairs = None,
    by: Annotated[
        Literal["position", "head", "q", "k", "v", "mlp"] | None,
        typer.Option(
            help="Patch each token's stream; each head's output, query, key or value; or each MLP. "
            "[default: position; with --to, head]"
        ),
    ] = None,
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUTS", help="Patch only the direct way into these, as in 9.9.q,mlp10,logits."
        ),
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Copy parts of a clean run into a corrupt one, to find what matters.

    \b
    Examples:
      gpt inspect patch "il gatto mangia il" "il re mangia il" --target topo --versus pane
      gpt inspect patch "il gatto mangia il" "il re mangia il" --target topo --by head
      gpt inspect patch --pairs examples/accordo.jsonl --to logits
    """

    def views() -> Iterator[PatchingView]:
        model, texts = running.load(), (read_argument(clean), read_argument(corrupt))
        with progress_bar("patching", 1) as bar:
            result = model.patch(
                *texts, target, versus, pairs=pairs, by=by, to=to, encoding=encoding, progress=bar
            )
        yield PatchingView(result)

    out.show(views())


def circuit_command(
    running: Running,
    out: Output,
    clean: Clean = "",
    corrupt: Corrupt = "",
    target: Target = None,
    versus: Versus = None,
    pairs: Pairs = None,
    edges: Annotated[
        list[int] | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Keep the N strongest. Repeat it to compare sizes. "
            "[default: 200, or a tenth of a small model's]",
        ),
    ] = None,
    steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Points at which the gradients are taken.")
    ] = 5,
    encoding: Encoding = None,
) -> None:
    """Find the few edges between heads and MLPs that do a task, and test them alone.

    \b
    Examples:
      gpt inspect circuit --pairs examples/accordo.jsonl
      gpt inspect circuit --pairs examples/accordo.jsonl --edges 10 --edges 40 -o circuit.html
    """

    def views() -> Iterator[CircuitView]:
        texts = read_argument(clean), read_argument(corrupt)
        find = partial(running.load().circuit, *texts, target, versus, edges=edges or ())
        with progress_bar("scoring the edges", 1) as bar:
            result = find(pairs=pairs, steps=steps, encoding=encoding, progress=bar)
        yield CircuitView(result)

    out.show(views())
