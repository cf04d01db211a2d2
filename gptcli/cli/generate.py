from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Annotated, Any

import typer

from gptcli.cli import terminal
from gptcli.cli.command import Common
from gptcli.cli.models import MinP, Quantize, RepeatPenalty, Running, TopK, TopP
from gptcli.cli.output import Output
from gptcli.cli.source import Source, stdin_is_piped
from gptcli.errors import UsageError
lazy from gptcli.cli.chat import converse
lazy from gptcli.generation.generate import Piece, Sample
lazy from gptcli.text.reading import read_argument
lazy from gptcli.views.escaping import prose
lazy from gptcli.views.generation import SampleView, SideBySideView, draw_options
lazy from gptcli.views.view import View
lazy from gptcli.views.wrapping import Wrapper


def generate_command(
    source: Source,
    running: Running,
    out: Output,
    common: Common,
    prompt: Annotated[
        str | None,
        typer.Argument(
            metavar="PROMPT", show_default=False, help="The text to continue. It is optional."
        ),
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(
            "--max-tokens",
            "-n",
            min=1,
            metavar="N",
            help="Stop after N tokens. [default: 200; 512 in a chat]",
        ),
    ] = None,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="Higher is more random; 0 is greedy.")
    ] = 0.8,
    top_k: TopK = 40,
    top_p: TopP = 1.0,
    min_p: MinP = 0.0,
    repeat_penalty: RepeatPenalty = 1.0,
    samples: Annotated[
        int, typer.Option(min=1, metavar="N", help="Continuations of each prompt.")
    ] = 1,
    stop: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Stop before this text; may be repeated."),
    ] = None,
    ignore_eos: Annotated[
        bool, typer.Option("--ignore-eos", help="Carry on past an end-of-text token.")
    ] = False,
    probs: Annotated[
        int,
        typer.Option(min=0, metavar="K", help="Show the K likeliest options behind each token."),
    ] = 0,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A system prompt; implies --chat.")
    ] = None,
    quantize: Quantize = None,
) -> None:
    """Continue a text, token by token. Several -m answer side by side.

    With --chat and no prompt, it holds a conversation.

    \b
    Examples:
      gpt generate "il gatto" --temperature 0.8
      gpt generate "sono andato a" -n 3 --probs 5
      gpt generate -m smollm2 --chat "What is a transformer?"
    """
    chat = running.chat or system is not None
    options: dict[str, Any] = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "repeat_penalty": repeat_penalty,
        "stop": [read_argument(text) for text in stop or []],
        "ignore_eos": ignore_eos,
        "probs": probs,
        "seed": common.seed,
        "chat": chat,
        "system": system and read_argument(system),
    }
    models = [running.load(name, quantize) for name in running.names()]
    model, many, is_compared = models[0], source.lines or samples > 1, len(models) > 1
    if probs and is_compared:
        raise UsageError("--probs takes one -m.")
    groups = source.groups(prompt, optional=not chat)
    is_typed = chat and prompt is None and not source.input and not stdin_is_piped()

    def views() -> Iterator[View]:
        names = [each.name for each in models]
        for group in groups:
            streams = (each.iter_generate(group, samples=samples, **options) for each in models)
            for done in zip(*streams, strict=True):
                by_name = dict(zip(names, done, strict=True))
                yield SideBySideView(by_name) if is_compared else SampleView(done[0], not chat)

    if is_typed and not (many or out.format):
        talks = {each.name: each.chat(**options) for each in models}

        def reply(message: str) -> None:
            if not is_compared:
                return _stream(talks[model.name].reply(message), "", bool(probs), wraps=True)
            last = {
                name: x for name, talk in talks.items() for x in talk.reply(message) if x.is_whole
            }
            return out.show([SideBySideView(last, show_prompt=False)])

        converse(list(talks.values()), reply)
    elif many or out.format or is_compared or (probs and not terminal.is_rich()):
        out.show(views(), many=many)
    else:
        (text,) = next(groups)
        _stream(model.iter_steps(text, **options), "" if chat else text, bool(probs), wraps=chat)


def _stream(events: Iterable[Piece | Sample], prompt: str, tables: bool, wraps: bool) -> None:
    """A terminal shows the prompt too; a pipe gets the continuation alone, exactly as it is."""
    drawn, width = terminal.is_rich(), terminal.console().width
    wrapper = Wrapper(width) if drawn and wraps else None
    with terminal.notes_held() if drawn else nullcontext():
        if drawn and not tables:
            terminal.console().print(prose(prompt), style="bold", end="", soft_wrap=True)
        for step, event in enumerate(events):
            if event.is_whole and tables:
                terminal.draw(SampleView(replace(event, steps=[])).draw(width))
            elif event.is_whole:
                print(wrapper.finish() if wrapper else "")
            elif tables:
                terminal.draw(draw_options(step, event.options, width))
            else:
                text = prose(event.text) if drawn else event.text
                print(wrapper.add(text) if wrapper else text, end="", flush=True)
