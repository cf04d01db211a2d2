"""The `inspect` views of what heads, neurons and layers hold."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from gptcli.cli.bars import progress_bar
from gptcli.cli.command import Common
from gptcli.cli.models import Running
from gptcli.cli.output import Output
from gptcli.cli.source import Encoding, stdin_is_piped
from gptcli.errors import UsageError
from gptcli.text.reading import read_argument, uncompressed
lazy from gptcli.views.head_circuits import HeadCircuitsView
lazy from gptcli.views.heads import HeadsView
lazy from gptcli.views.neuron import NeuronView
lazy from gptcli.views.probe import ProbeView
lazy from gptcli.views.view import View

Field = Annotated[
    str | None, typer.Option(metavar="NAME", help="The records' field of text. [default: text]")
]


def heads_command(
    running: Running,
    out: Output,
    common: Common,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="WORD",
            show_default=False,
            help="With --head: the tokens to show and score. [default: common ones]",
        ),
    ] = None,
    head: Annotated[
        str | None,
        typer.Option(metavar="LAYER.HEAD", help="Show what this one head reads and writes."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="With --head: rows to show.")] = 8,
) -> None:
    """Score each head for known behaviours, such as induction; or open one head up.

    \b
    Examples:
      gpt inspect heads
      gpt inspect heads -m gpt2 --ablate 5.1,5.5,6.9,7.2,7.10
      gpt inspect heads --head 2.1 anna marco giulia paolo
    """
    if head is not None:
        listed = [word for argument in words or [] for word in read_argument(argument).split()]
        out.show(HeadCircuitsView(model.head(head, listed, top=top)) for model in [running.load()])
        return
    if words:
        raise UsageError("Words go with --head, which names one head, as in --head 9.9.")
    out.show([HeadsView(running.load().heads(seed=common.seed or 0))])


def neuron_command(
    running: Running,
    out: Output,
    neuron: Annotated[str, typer.Argument(metavar="LAYER.NEURON", help="Of an MLP, as in 3.1204.")],
    input: Annotated[
        list[Path] | None,
        typer.Option(
            "--input", "-i", metavar="FILE", help="Text, records or a folder. Otherwise stdin."
        ),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Passages and tokens to show.")] = 10,
    field: Field = None,
    lines: Annotated[
        bool, typer.Option("--lines", help="Read each line alone, without those before it.")
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Find the passages that excite a neuron most, and the tokens that it promotes.

    \b
    Examples:
      gpt inspect neuron 1.7 -i examples/corpus.txt
    """
    paths = input or [_stdin("a corpus")]
    is_plain = all(path.is_file() and uncompressed(path) == path for path in paths)
    size = sum(path.stat().st_size for path in paths) if is_plain else None

    def views() -> Iterator[View]:
        model = running.load()
        with progress_bar("reading the corpus", size) as show:
            found = model.neuron(
                neuron, paths, top=top, field=field, lines=lines, encoding=encoding, progress=show
            )
        yield NeuronView(found)

    out.show(views())


def probe_command(
    running: Running,
    out: Output,
    common: Common,
    input: Annotated[
        Path | None,
        typer.Option(
            "--input",
            "-i",
            metavar="FILE",
            help="Records: JSONL, JSON, CSV or TSV. Otherwise stdin.",
        ),
    ] = None,
    field: Field = None,
    label: Annotated[str, typer.Option(metavar="NAME", help="The field of labels.")] = "label",
    pool: Annotated[
        Literal["last", "mean"] | None,
        typer.Option(help="Read the last token, or the mean. [default: last; an encoder's mean]"),
    ] = None,
    truncate: Annotated[
        bool, typer.Option("--truncate", help="Cut texts that are longer than the context.")
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Find the layers from which a linear probe can read your labels.

    \b
    Examples:
      gpt inspect probe -i examples/pesca.csv
    """
    path = input or _stdin("records that have a text and a label")

    def views() -> Iterator[View]:
        model = running.load()
        with progress_bar("probing", 1) as show:
            found = model.probe(
                path,
                field=field,
                label=label,
                pool=pool,
                truncate=truncate,
                seed=common.seed or 0,
                encoding=encoding,
                progress=show,
            )
        yield ProbeView(found)

    out.show(views())


def _stdin(needed: str) -> Path:
    if not stdin_is_piped():
        raise UsageError(f"This needs {needed}. Use -i FILE, or stdin.")
    return Path("-")
