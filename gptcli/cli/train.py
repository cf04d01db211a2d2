import shlex
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gptcli.cli import terminal
from gptcli.cli.command import Common
from gptcli.cli.output import Output
from gptcli.cli.source import Encoding, stdin_is_piped

if TYPE_CHECKING:
    from gptcli.training.preparation import Prepared


def _option(metavar: str, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning)


@dataclass
class Flags:
    """The settings that YAML can also give. training/settings.py checks both."""

    time: Annotated[
        str | None, _option("DURATION", "The best model that fits this time: 60, 90s, 5m, 2h.")
    ] = None
    steps: Annotated[int | None, _option("N", "Optimizer steps.")] = None
    val: Annotated[
        str | None, _option("FILE", "The held-out text. [default: a tenth, from all over]")
    ] = None
    field: Annotated[
        str | None, _option("NAME", "The records' field to learn from. [default: text]")
    ] = None
    raw: Annotated[
        bool | None, typer.Option("--raw", help="Read each file as plain text, exactly as it is.")
    ] = None
    allow_special: Annotated[
        bool | None,
        typer.Option(
            "--allow-special", help="Read spellings such as <|im_end|> as special tokens."
        ),
    ] = None
    lines: Annotated[
        bool | None, typer.Option("--lines", help="Each line is a document, as in a list of names.")
    ] = None
    source: Annotated[str | None, _option("MODEL", "Fine-tune this model.", "--from")] = None
    tokenizer: Annotated[
        str | None, _option("KIND", "bpe, char, word, or a model's name. [default: bpe]")
    ] = None
    vocab_size: Annotated[int | None, _option("N", "Tokens in the vocabulary, at most.")] = None
    preset: Annotated[str | None, _option("NAME", "default, gpt2 or microgpt.")] = None
    positions: Annotated[str | None, _option("KIND", "rope, learned, sinusoidal or none.")] = None
    layers: Annotated[int | None, _option("N", "Transformer blocks.")] = None
    heads: Annotated[int | None, _option("N", "Attention heads in each.")] = None
    width: Annotated[int | None, _option("N", "Numbers in each token's vector.")] = None
    context: Annotated[int | None, _option("N", "Tokens that the model sees at once.")] = None
    batch: Annotated[int | None, _option("N", "Rows in each step.")] = None
    optimizer: Annotated[str | None, _option("NAME", "muon or adamw.")] = None
    lr: Annotated[
        float | None, _option("X", "The blocks' learning rate; the other rates scale with it.")
    ] = None
    weight_decay: Annotated[float | None, _option("X", "The pull of weights towards zero.")] = None
    dropout: Annotated[
        float | None, _option("P", "The share of activations dropped in training.")
    ] = None
    checkpoint_every: Annotated[
        str | None, _option("DURATION", "Time between saves. [default: 40s]")
    ] = None
    encoding: Encoding = None


def train_command(
    flags: Flags,
    common: Common,
    corpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CORPUS...",
            show_default=False,
            help="Text, JSONL, JSON, CSV or TSV files, also compressed; folders; or - for stdin.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        _option("DIR", "The model's folder. [default: a new one under models/]", "--output", "-o"),
    ] = None,
    config: Annotated[
        Path | None, _option("FILE", "Read settings from YAML; flags win.", "--config", "-c")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in -o, or the last one.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the model in -o.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Train a GPT on your own text. What you do not set follows from the text.

    \b
    Examples:
      gpt train examples/corpus.txt --time 10
      gpt train examples/corpus.txt --tokenizer word --layers 1 --steps 200
      gpt train -c examples/classic.yaml
    """
    started = time.monotonic()
    from gptcli.training import run as training
    from gptcli.training.interruption import interruptible
    from gptcli.training.preparation import Prepared
    from gptcli.training.settings import combine
    from gptcli.views.training import ReportView

    given = vars(flags) | {"corpus": corpus or None, "seed": common.seed}
    given["from"] = given.pop("source")
    settings = combine(config, given)
    if not settings.corpus and not resume and stdin_is_piped():
        settings = combine(config, given | {"corpus": ["-"]})

    with ExitStack() as stack:
        interruption = stack.enter_context(interruptible(for_good=True))
        events = training.train(
            settings,
            output,
            resume=resume,
            overwrite=overwrite,
            stop=interruption.stop,
            started=started,
        )
        stack.enter_context(closing(events))
        bar = stack.enter_context(terminal.progress("{task.description}"))
        task, fine_tuned = bar.add_task("reading the text", total=1), False
        for event in events:
            if isinstance(event, Prepared):
                interruption.has_begun = True
                fine_tuned, piped = (
                    bool(event.settings.source),
                    "-" in (event.settings.corpus or []),
                )
                terminal.say(_described(event))
            elif isinstance(event, training.Progress):
                status = (
                    f"step {event.step:,}  loss {event.loss:.2f}  "
                    f"{event.tokens_per_second:,.0f} tokens/s"
                )
                bar.update(task, completed=event.fraction, description=status)

    if isinstance(event, training.Stopped):
        again = f"gpt train --resume -o {shlex.quote(str(event.folder))}"
        terminal.say(
            f"Stopped at step {event.step:,}, and saved. Continue with: {again}"
            + " (pipe the same text in)" * piped,
            always=True,
        )
        raise typer.Exit(130)
    assert isinstance(event, training.Finished)
    Output(json).show([view := ReportView(event.report, event.metrics, fine_tuned)])
    if json or not terminal.is_rich():
        terminal.say(
            f"{event.report.val_bits_per_byte:.3f} bits per byte. Try next: {view.next_command()}"
        )


def _described(run: "Prepared") -> str:
    from gptcli.model.parameters import count_parameters

    config, settings = run.plan.config, run.settings
    length = f"{settings.time:g} s" if settings.time else f"{run.plan.steps:,} steps"
    return (
        f"Training {run.model.name} for {length} on {run.training.tokens:,} tokens: "
        f"{count_parameters(config):,} parameters, {config.layers} × {config.width}, "
        f"context {run.plan.length}, vocabulary {config.vocab_size:,}."
    )
