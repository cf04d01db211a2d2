import sys
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gptcli.cli import terminal
from gptcli.cli.command import Common
from gptcli.cli.models import MinP, Quantize, RepeatPenalty, Running, TopK, TopP
from gptcli.cli.output import Output
from gptcli.cli.source import Source, stdin_is_piped
from gptcli.errors import GptError

if TYPE_CHECKING:
    from gptcli.generation.conversation import Conversation
    from gptcli.generation.generate import Piece, Sample


def generate_command(
    source: Source,
    running: Running,
    out: Output,
    common: Common,
    prompt: Annotated[
        str | None,
        typer.Argument(
            metavar="[PROMPT]", show_default=False, help="The text to continue. It is optional."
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
    chat: Annotated[
        bool,
        typer.Option("--chat", help="Use the model's chat template. With no prompt, converse."),
    ] = False,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A system prompt; implies --chat.")
    ] = None,
    quantize: Quantize = None,
) -> None:
    """Continue a text, token by token.

    \b
    Examples:
      gpt generate "il gatto" --temperature 0.8
      gpt generate "sono andato a" -n 3 --probs 5
      gpt generate -m smollm2 --chat "What is a transformer?"
    """
    from gptcli.text.reading import read_argument
    from gptcli.views.generation import SampleView

    chat = chat or system is not None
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
    model, many = running.load(quantize=quantize), source.lines or samples > 1
    groups = source.groups(prompt, optional=not chat)
    if many or out.format or (probs and not terminal.is_rich()):
        done = (
            s for group in groups for s in model.iter_generate(group, samples=samples, **options)
        )
        out.show((SampleView(sample, not chat) for sample in done), many=many)
    elif chat and prompt is None and not source.input and not stdin_is_piped():
        _converse(model.chat(**options), bool(probs))
    else:
        (text,) = next(groups)
        _stream(model.iter_steps(text, **options), "" if chat else text, bool(probs))


def _stream(events: "Iterable[Piece | Sample]", prompt: str, tables: bool) -> None:
    """A terminal shows the prompt too; a pipe gets the continuation alone, exactly as it is."""
    from gptcli.views.escaping import prose
    from gptcli.views.generation import SampleView, draw_options

    drawn, width = terminal.is_rich(), terminal.console().width
    with terminal.notes_held() if drawn else nullcontext():
        if drawn and not tables:
            terminal.console().print(prose(prompt), style="bold", end="", soft_wrap=True)
        for step, event in enumerate(events):
            if event.is_whole and tables:
                terminal.draw(SampleView(replace(event, steps=[])).draw(width))
            elif event.is_whole:
                print()
            elif tables:
                terminal.draw(draw_options(step, event.options, width))
            else:
                print(prose(event.text) if drawn else event.text, end="", flush=True)


def _converse(conversation: "Conversation", tables: bool) -> None:
    from gptcli.text.reading import read_argument

    with suppress(ImportError):
        import readline  # noqa: F401 - gives input() line editing and history
    terminal.say("Ctrl-C stops a reply; Ctrl-D leaves.")
    while True:
        try:
            message = input("> ").strip()
        except EOFError:
            print(file=sys.stderr)
            return
        try:
            if message:
                _stream(conversation.reply(read_argument(message)), "", tables)
        except KeyboardInterrupt:
            print()
        except GptError as error:
            terminal.error(error.message)
