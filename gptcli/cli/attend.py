from typing import Annotated, Any

import typer

from gptcli.cli import terminal
from gptcli.cli.models import Running
from gptcli.cli.output import Output
from gptcli.cli.source import Source, TextArgument
from gptcli.errors import UsageError
from gptcli.text.reading import read_argument
lazy from gptcli.views.attention import FIGURE_THUMBNAIL, THUMBNAIL, AttentionView
lazy from gptcli.views.explanation import ExplanationView
lazy from gptcli.views.head_search import HeadSearchView


def attend_command(
    source: Source,
    running: Running,
    out: Output,
    text: TextArgument = None,
    pair: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="A second sentence, for an encoder to read with it."),
    ] = None,
    layer: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Only this layer; may be repeated.")
    ] = None,
    head: Annotated[
        list[str] | None,
        typer.Option(metavar="N", help="Only this head of each layer, or one head as LAYER.HEAD."),
    ] = None,
    each: Annotated[bool, typer.Option("--all", help="A thumbnail of each head.")] = False,
    words: Annotated[bool, typer.Option("--words", help="Merge the tokens of each word.")] = False,
    no_sink: Annotated[
        bool, typer.Option("--no-sink", help="Leave out the first token, and rescale.")
    ] = False,
    explain: Annotated[
        str | None,
        typer.Option(
            metavar="WORD", help="Work through this word's row, in one head (0.0 unless chosen)."
        ),
    ] = None,
    position: Annotated[
        int | None, typer.Option(metavar="N", help="Work through this position's row.")
    ] = None,
    from_: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="WORD", help="The word that looks. [default: the last token]"
        ),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="WORD",
            help="Rank the heads that look at this word. WORD@N is the one at position N.",
        ),
    ] = None,
) -> None:
    """Show which tokens each token looks at.

    \b
    Examples:
      gpt attend "sono andato a pesca"
      gpt attend "il gatto mangia il topo" --all
      gpt attend "sono andato a pesca" --from pesca --to andato
      gpt attend "sono andato a pesca" --explain pesca --head 0.3
    """
    pair = None if pair is None else read_argument(pair)
    model, layers, heads = running.load(), layer or [], head or []
    if to is not None:
        if each or words or no_sink or layers or heads or (explain, position) != (None, None):
            raise UsageError(
                "--to ranks every head as it is: drop --layer, --head, --all, --words, --no-sink, "
                "--explain and --position."
            )
        ranked = (
            model.find_heads(one, from_=from_, to=to, pair=pair) for one in source.texts(text)
        )
        out.show(map(HeadSearchView, ranked), many=source.lines)
        return
    if from_ is not None:
        raise UsageError("--from needs --to, the word that is looked at.")
    if explain is not None or position is not None:
        if each or words or no_sink or len(layers) > 1 or len(heads) > 1:
            raise UsageError(
                "--explain shows one head as it is: drop --all, --words and --no-sink."
            )
        where: dict[str, Any] = {
            "pair": pair,
            "position": position,
            "layer": [*layers, None][0],
            "head": [*heads, None][0],
        }
        rows = (model.explain(one, explain, **where) for one in source.texts(text))
        out.show(map(ExplanationView, rows), many=source.lines)
        return

    drawn = out.format == ".svg" or (not out.format and terminal.is_rich())
    results = (
        model.attend(
            one,
            pair=pair,
            layers=layers,
            heads=heads,
            words=words,
            no_sink=no_sink,
            each_head=each or out.format not in ("", ".csv", ".svg"),
            shrink_to={".svg": FIGURE_THUMBNAIL}.get(out.format, THUMBNAIL) if drawn else None,
        )
        for one in source.texts(text)
    )
    out.show((AttentionView(result, each) for result in results), many=source.lines)
