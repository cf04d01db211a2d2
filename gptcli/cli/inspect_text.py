"""The `inspect` views of what a model makes of a text."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from gptcli.cli import terminal
from gptcli.cli.models import MinP, Quantize, RepeatPenalty, Running, TopK, TopP
from gptcli.cli.output import Output
from gptcli.cli.source import Source, TextArgument
from gptcli.errors import UsageError
lazy from gptcli.views.answers import ChatScoreView
lazy from gptcli.views.lens import LensView
lazy from gptcli.views.prediction import PredictionView
lazy from gptcli.views.surprise import view_of_scores
lazy from gptcli.views.trace import TraceView
lazy from gptcli.views.view import View

Position = Annotated[
    int | None, typer.Option(metavar="N", help="The token to follow. [default: the last]")
]


def next_command(
    source: Source,
    running: Running,
    out: Output,
    text: TextArgument = None,
    temperature: Annotated[
        list[float] | None,
        typer.Option(metavar="T", help="Repeat it to compare several. [default: 1]"),
    ] = None,
    top_k: TopK = 0,
    top_p: TopP = 1.0,
    min_p: MinP = 0.0,
    repeat_penalty: RepeatPenalty = 1.0,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Rows to show.")] = 10,
) -> None:
    """Show the probability of each next token.

    An encoder such as BERT fills a gap instead: write [MASK] in place of a word.

    \b
    Examples:
      gpt inspect next "sono andato a"
      gpt inspect next "il gatto" --temperature 0.5 --temperature 2 --top-p 0.9
      gpt inspect next -m bert-base-multilingual-cased "Paris is the [MASK] of France."
    """
    model = running.load()
    filters: dict[str, Any] = {
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "repeat_penalty": repeat_penalty,
    }
    results = source.answers(
        text,
        lambda texts: model.next(texts, top=top, temperature=temperature or 1, **filters),
        1024,
    )
    out.show(map(PredictionView, results), many=source.lines)


def score_command(
    source: Source,
    running: Running,
    out: Output,
    text: TextArgument = None,
    words: Annotated[bool, typer.Option("--words", help="Add up the tokens of each word.")] = False,
    by_position: Annotated[
        bool, typer.Option("--by-position", help="Plot loss against the amount of context.")
    ] = False,
    window: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Tokens to read at once. [default: the context]"),
    ] = None,
    quantize: Quantize = None,
) -> None:
    """Measure how surprising a text is. Several -m compare models.

    With --chat, it scores the assistant's turns in a file of conversations.

    \b
    Examples:
      gpt inspect score "il topo mangia il gatto"
      gpt inspect score -m gpt2 -m smollm2 "il massimale di polizza"
      gpt inspect score -i examples/corpus.txt --by-position
    """
    models = [running.load(name, quantize) for name in running.names()]
    if running.chat:
        if words or by_position or window:
            raise UsageError(
                "--chat scores whole answers: drop --words, --by-position and --window."
            )
        examples = list(source.conversations(text))
        scores = (model.score_chat(terminal.tracked(examples, model.name)) for model in models)
        out.show(ChatScoreView(list(each)) for each in [scores])
        return
    options: dict[str, Any] = {"window": window, "by_position": by_position}

    def results() -> Iterator[View]:
        if not source.lines:
            (whole,) = next(source.groups(text, limit=math.inf))
            yield view_of_scores([model.score(whole, **options) for model in models], words)
            return
        for scores in source.answers(
            text, lambda texts: zip(*(m.score(texts, **options) for m in models), strict=True), 256
        ):
            yield view_of_scores(list(scores), words, totals_only=not words)

    out.show(results(), many=source.lines)


def trace_command(
    source: Source,
    running: Running,
    out: Output,
    text: TextArgument = None,
    layer: Annotated[int, typer.Option(metavar="N", help="The layer to show in full.")] = 0,
    position: Position = None,
    activation: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Save these activations, with -o FILE.safetensors."),
    ] = None,
) -> None:
    """Follow a text through the forward pass, stage by stage.

    With -o FILE.html, the whole pass is one interactive diagram.

    \b
    Examples:
      gpt inspect trace "sono andato a pesca"
      gpt inspect trace "il gatto mangia il" -o pass.html
      gpt inspect trace "il gatto" --activation "*.attn.pattern" -o patterns.safetensors
    """
    saving = out.format == ".safetensors"
    if (activation and not saving) or (saving and source.lines):
        raise UsageError(
            "--activation saves one text's activations, and needs -o FILE.safetensors."
        )
    model = running.load()
    if not (saving and out.output):
        whole = {".html": True, ".svg": None}.get(out.format, False)
        out.show(
            (
                TraceView(model.trace(one, layer=layer, position=position, whole=whole))
                for one in source.texts(text)
            ),
            many=source.lines,
        )
        return
    (kept := model.activations(next(source.texts(text)), *activation or [])).save(out.output)
    terminal.say(f"Saved {len(kept)} activations in {out.output}.")


def lens_command(
    source: Source,
    running: Running,
    out: Output,
    text: TextArgument = None,
    position: Position = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="TOKEN", help="The token to rank at each layer. [default: the final answer]"
        ),
    ] = None,
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="Candidates to keep for each layer.")
    ] = 5,
) -> None:
    """Show what each layer would predict.

    An encoder is followed at its [MASK].

    \b
    Examples:
      gpt inspect lens "il gatto mangia il"
      gpt inspect lens -m gpt2 "The Eiffel Tower is in the city of" --target Paris
    """
    model = running.load()
    out.show(
        (
            LensView(model.lens(one, top=top, position=position, target=target))
            for one in source.texts(text)
        ),
        many=source.lines,
    )
