import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from gptcli.cli import terminal
from gptcli.cli.models import Running
from gptcli.cli.output import Output
from gptcli.cli.source import Source
from gptcli.errors import UsageError
lazy from gptcli import GPT
lazy from gptcli.text.lines import blocks
lazy from gptcli.text.reading import read_argument, read_file
lazy from gptcli.views import embedding as views
lazy from gptcli.views.neighbours import NeighboursView
lazy from gptcli.views.search import view_of_search
lazy from gptcli.views.view import View
lazy from gptcli.views.word_map import WordMapView

Axes = Annotated[
    str, typer.Option(metavar="A,B", help="The two principal axes that the map shows.")
]


def parse_axes(axes: str) -> list[int]:
    try:
        return [int(axis) for axis in axes.split(",")]
    except ValueError:
        raise UsageError("--axes takes two different numbers, as in 0,2.") from None


def embed_command(
    source: Source,
    running: Running,
    out: Output,
    texts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TEXT",
            show_default=False,
            help="One text, several to compare, or the words of a map.",
        ),
    ] = None,
    layer: Annotated[
        int | None,
        typer.Option(metavar="N", help="Take vectors after this layer. [default: the last]"),
    ] = None,
    word: Annotated[
        str | None,
        typer.Option("--word", metavar="WORD", help="Take this word's vector, in its context."),
    ] = None,
    tokens: Annotated[
        bool, typer.Option("--tokens", help="Each token's row of the embedding table.")
    ] = False,
    near: Annotated[
        str | None, typer.Option(metavar="WORD", help="List the tokens nearest to a word.")
    ] = None,
    analogy: Annotated[
        str | None,
        typer.Option(metavar="SUM", help='List those nearest to a sum: "king - man + woman".'),
    ] = None,
    among: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rank this file's words instead of tokens.")
    ] = None,
    as_map: Annotated[bool, typer.Option("--map", help="Plot the words on a map.")] = False,
    axes: Axes = "0,1",
    search: Annotated[
        str | None,
        typer.Option(
            metavar="QUERY", help="Rank the input's lines by meaning; with -i FOLDER, its passages."
        ),
    ] = None,
    passages: Annotated[
        bool, typer.Option("--passages", help="Search a file by passages, as a folder is.")
    ] = False,
    index: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep a search's vectors, and embed only what changed."),
    ] = None,
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="Neighbours or matches to list.")
    ] = 10,
    truncate: Annotated[
        bool, typer.Option("--truncate", help="Cut texts that are too long, and say how many.")
    ] = False,
) -> None:
    """Turn text into vectors, and compare them.

    \b
    Examples:
      gpt embed --near gatto
      gpt embed "sono andato a pesca" "ho mangiato una pesca" --word pesca
      gpt embed --map re regina uomo donna gatto cane felino pizza pasta
      gpt embed --search "chi paga il danno" -i examples/condominio --index condominio.index
    """
    given = [read_argument(text) for text in texts or []]
    by_table = near is not None or analogy is not None
    if tokens + as_map + sum(x is not None for x in (near, analogy, search, word)) > 1:
        raise UsageError("Choose one of --word, --tokens, --near, --analogy, --map and --search.")
    if among and not by_table:
        raise UsageError("--among goes with --near or --analogy.")
    if (index or passages) and (search is None or given or not source.input):
        raise UsageError("--index and --passages go with --search QUERY -i FILE or FOLDER.")
    if passages and source.lines:
        raise UsageError("Choose one of --passages and --lines.")
    if by_table and (given or source.input):
        raise UsageError(
            '--near and --analogy take no other text. Quote a sum, as in "re - uomo + donna".'
        )
    if truncate and (tokens or word is not None):
        raise UsageError("--truncate is for whole texts' vectors: drop --tokens or --word.")
    if layer is not None and (by_table or tokens):
        raise UsageError(
            "--near, --analogy and --tokens read the embedding table, which has no --layer."
        )
    model, joined = running.load(), "\n".join(given) if given else None

    options: dict[str, Any] = {"layer": layer, "truncate": truncate}

    def results() -> Iterator[View]:
        if by_table:
            ask, query = (model.analogy, analogy) if near is None else (model.near, near)
            words = blocks(read_file(among, source.encoding)) if among else None
            yield NeighboursView(ask(read_argument(query or ""), top=top, among=words))
        elif as_map:
            listed = given or [line.strip() for group in source.line_groups(None) for line in group]
            mapped = listed[0] if len(listed) == 1 else listed
            yield WordMapView(model.map(mapped, axes=parse_axes(axes), layer=layer))
        elif search is not None:
            if not (running.model or model.is_sentence_model):
                terminal.say(
                    f"{model.name} is not a sentence model, so its matches will be poor. "
                    "-m minilm is one, and knows many languages."
                )
            options.update(top=top, index=index, passages=passages or None)
            yield _search(model, read_argument(search), source, joined, options)
        elif tokens:
            for text in given if len(given) > 1 else source.texts(joined):
                yield views.TokenVectorsView(model.token_vectors(text))
        elif len(given) > 1 and not source.lines:
            yield views.SimilaritiesView(model.compare(given, word=word, **options))
        else:
            has_bar = source.lines and bool(out.output or not sys.stdout.isatty())
            groups = _counted(source.groups(joined), source) if has_bar else source.groups(joined)
            for each in model.iter_embed(groups, word=word, **options):
                for text, vector in zip(each.texts, each.vectors, strict=True):
                    yield views.VectorView(text, vector, each.method, source.lines, each.origin)

    one_result = by_table or as_map or search is not None
    out.show(results(), many=not one_result and (source.lines or (tokens and len(given) > 1)))


def _search(
    model: GPT, query: str, source: Source, text: str | None, options: dict[str, Any]
) -> View:
    paths = source.input or []
    if text or not (options["index"] or options["passages"] or any(map(Path.is_dir, paths))):
        lines = chain.from_iterable(_counted(source.line_groups(text), source))
        return view_of_search(model.search(query, lines, **options))
    options = (
        options | {"encoding": source.encoding} | ({"passages": False} if source.lines else {})
    )
    with _share_done() as progress:
        return view_of_search(model.search(query, paths, progress=progress, **options))


def _counted(groups: Iterable[list[str]], source: Source) -> Iterator[list[str]]:
    """With a progress bar. A file's size gives its length; a pipe has none."""
    size = sum(path.stat().st_size for path in source.input or [] if path.is_file()) or None
    with terminal.progress("{task.fields[lines]:,} lines") as bar:
        task, lines = bar.add_task("", total=size, lines=0), 0
        for batch in (
            group[at : at + 2048] for group in groups for at in range(0, len(group), 2048)
        ):
            yield batch
            lines += len(batch)
            bar.update(task, advance=sum(len(text.encode()) + 1 for text in batch), lines=lines)


@contextmanager
def _share_done() -> Iterator[Callable[[float], None]]:
    """A progress bar, which appears only if there is something to embed."""
    with ExitStack() as stack:

        @cache
        def shown() -> tuple[Any, Any]:
            bar = stack.enter_context(terminal.progress("embedding {task.percentage:3.0f}%"))
            return bar, bar.add_task("", total=1)

        yield lambda share: shown()[0].update(shown()[1], completed=share)
