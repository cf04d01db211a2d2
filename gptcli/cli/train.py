import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import gptcli
from gptcli.cli import terminal
from gptcli.cli.command import Common
from gptcli.cli.models import Device
from gptcli.cli.output import Output
from gptcli.cli.source import Encoding, stdin_is_piped
from gptcli.cores import torchrun_rank
from gptcli.views.progress import status
lazy from gptcli.training.events import Planned, Progress
lazy from gptcli.views.training import ReportView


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
    answer_after: Annotated[
        str | None,
        _option("MARK", "With --lines: learn only what follows this mark, and report accuracy."),
    ] = None
    source: Annotated[str | None, _option("MODEL", "Fine-tune this model.", "--from")] = None
    lora: Annotated[
        int | None,
        _option("RANK", "With --from, train updates of this rank. 0 trains every weight."),
    ] = None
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
    precision: Annotated[
        str | None,
        _option("KIND", "Of matrix products: float32 or bfloat16. [default: the faster here]"),
    ] = None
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
    snapshots: Annotated[
        int | None, _option("N", "Keep N whole models along the run, for -m MODEL@STEP.")
    ] = None
    encoding: Encoding = None


def train_command(
    flags: Flags,
    common: Common,
    corpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CORPUS",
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
    device: Device = None,
    compile: Annotated[
        bool | None,
        typer.Option(help="On a GPU: a minute's wait, for faster steps. [default: if it pays]"),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Train a GPT on your own text. What you do not set follows from the text.

    \b
    Examples:
      gpt train examples/corpus.txt --time 10
      gpt train examples/corpus.txt --tokenizer word --layers 1 --steps 200
      gpt train -c examples/classic.yaml
    """
    settings: dict[str, Any] = vars(flags) | {"seed": common.seed}
    settings["from_"] = settings.pop("source")
    is_piped = stdin_is_piped()
    if is_follower := bool(torchrun_rank()):  # the first rank reports for them all
        terminal.silence()
    try:
        with _signals_ignored(), terminal.progress("{task.description}") as bar:
            task = bar.add_task("reading the text", total=1)

            def show(now: Progress) -> None:
                bar.update(task, completed=now.fraction, description=status(now))

            report = gptcli.train(
                corpus or None,
                output,
                config=config,
                resume=resume,
                device=device,
                compile=compile,
                overwrite=overwrite,
                planned=lambda plan: terminal.say(_described(plan)),
                progress=show,
                fallback_corpus="-" if is_piped else None,
                **settings,
            )
    except gptcli.Stopped as stopped:
        again = f"gpt train --resume -o {shlex.quote(stopped.folder)}"
        piped = " (pipe the same text in)" * stopped.read_stdin
        terminal.say(
            f"Stopped at step {stopped.step:,}, and saved. Continue with: {again}{piped}",
            always=not is_follower,
        )
        raise typer.Exit(130) from None
    if is_follower:
        return
    Output(json).show([view := ReportView(report)])
    if json or not terminal.is_rich():
        terminal.say(f"{view.summary()} Try next: {view.next_command()}")


def _described(plan: Planned) -> str:
    length = f"{plan.time:g} s" if plan.time else f"{plan.steps:,} steps"
    data = (
        f"{plan.conversations:,} conversations" if plan.conversations else f"{plan.tokens:,} tokens"
    )
    if plan.lora is None:
        model = (
            f"{plan.parameters:,} parameters, {plan.config.layers} × {plan.config.width}, "
            f"context {plan.context}, vocabulary {plan.config.vocab_size:,}"
        )
    elif plan.lora:
        model = (
            f"LoRA of rank {plan.lora}, {plan.trained_parameters:,} weights beside "
            f"{plan.parameters:,} frozen ones"
        )
    else:
        model = f"all {plan.parameters:,} weights, without LoRA"
    place = f" on {plan.device}" * (plan.device != "cpu")
    place = f" in {plan.ranks} processes" if plan.ranks > 1 else place
    return f"Training {plan.model} for {length} on {data}: {model}, in {plan.precision}{place}."


@contextmanager
def _signals_ignored() -> Iterator[None]:
    """Training handles them itself. After it stops, a second one must not cut the exit short."""
    numbers = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
    earlier = {n: signal.getsignal(n) for n in numbers}
    for number in earlier:
        if earlier[number] != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: None)
    try:
        yield
    except gptcli.Stopped:
        earlier = dict.fromkeys(earlier, signal.SIG_IGN)
        raise
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
