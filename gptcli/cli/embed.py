import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gptcli.cli import terminal
from gptcli.cli.models import Running
from gptcli.cli.output import Output
from gptcli.cli.source import Source
from gptcli.errors import UsageError

if TYPE_CHECKING:
    from gptcli.analysis.embedding import Embeddings
    from gptcli.views.view import View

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
            metavar="[TEXT]...",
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
        str | None, typer.Option(metavar="QUERY", help="Rank the input's lines by meaning.")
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
    """
    from gptcli.analysis import embedding
    from gptcli.analysis.edits import parse_sum
    from gptcli.analysis.neighbours import nearest
    from gptcli.analysis.word_map import word_map
    from gptcli.text.reading import read_argument, read_file
    from gptcli.text.tokens import distinct_words
    from gptcli.views import embedding as views
    from gptcli.views.word_map import WordMapView

    given = [read_argument(text) for text in texts or []]
    by_table = near is not None or analogy is not None
    if (
        sum(
            [
                tokens,
                near is not None,
                analogy is not None,
                as_map,
                search is not None,
                word is not None,
            ]
        )
        > 1
    ):
        raise UsageError("Choose one of --word, --tokens, --near, --analogy, --map and --search.")
    if among and not by_table:
        raise UsageError("--among goes with --near or --analogy.")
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

    def results() -> "Iterator[View]":
        if by_table:
            terms = (
                [(1, read_argument(near))]
                if near is not None
                else parse_sum(read_argument(analogy or ""))
            )
            words = distinct_words(read_file(among, source.encoding)) if among else None
            yield views.NeighboursView(nearest(model, terms, top, words))
        elif as_map:
            listed = given or [line.strip() for group in source.line_groups(None) for line in group]
            yield WordMapView(
                word_map(
                    model,
                    listed[0].split() if len(listed) == 1 else listed,
                    parse_axes(axes),
                    layer,
                )
            )
        elif search is not None:
            (query,) = embedding.embed(model, [[read_argument(search)]], layer, truncate=truncate)
            lines = embedding.embed(model, source.line_groups(joined), layer, truncate=truncate)
            yield views.SearchView(embedding.search(query, _counted(lines, source, True), top))
        elif tokens:
            for text in given if len(given) > 1 else source.texts(joined):
                rows, ids = embedding.token_rows(model, text)
                yield views.TokenVectorsView(rows, text, ids)
        elif len(given) > 1 and not source.lines:
            yield views.SimilaritiesView(
                embedding.compare(model, given, layer, word, truncate=truncate)
            )
        else:
            found = embedding.embed(model, source.groups(joined), layer, word, truncate=truncate)
            for each in _counted(
                found, source, source.lines and bool(out.output or not sys.stdout.isatty())
            ):
                for text, vector in zip(each.texts, each.vectors, strict=True):
                    yield views.VectorView(text, vector, each.method, source.lines)

    one_result = by_table or as_map or search is not None
    out.show(results(), many=not one_result and (source.lines or (tokens and len(given) > 1)))


def _counted(
    batches: "Iterable[Embeddings]", source: Source, shown: bool
) -> "Iterator[Embeddings]":
    """With a progress bar. A file's size gives its length; a pipe has none."""
    if not shown:
        yield from batches
        return
    size = sum(path.stat().st_size for path in source.input or [] if path.is_file()) or None
    with terminal.progress("{task.fields[lines]:,} lines") as bar:
        task, lines = bar.add_task("", total=size, lines=0), 0
        for batch in batches:
            lines += len(batch.texts)
            bar.update(
                task, advance=sum(len(text.encode()) + 1 for text in batch.texts), lines=lines
            )
            yield batch
