import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated

import typer

import gptcli
from gptcli.cli import terminal
from gptcli.cli.models import Reading
from gptcli.cli.output import Output
from gptcli.cli.source import Source
from gptcli.errors import NEEDS_TEXT, UsageError
lazy from gptcli import Vocabulary
lazy from gptcli.views.escaping import prose
lazy from gptcli.views.tokens import CuttingsView, MergesView, TokensView, ValueView
lazy from gptcli.views.view import View


def tokenize_command(
    source: Source,
    reading: Reading,
    out: Output,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TEXT",
            show_default=False,
            help="The text, or the ids to decode. Otherwise -i FILE, or stdin.",
        ),
    ] = None,
    decode: Annotated[bool, typer.Option("--decode", help="Turn ids back into text.")] = False,
    count: Annotated[bool, typer.Option("--count", help="Only count the tokens.")] = False,
    steps: Annotated[
        bool, typer.Option("--steps", help="Show the BPE merges that build each word.")
    ] = False,
) -> None:
    """Cut text into tokens. Several -m compare tokenizers.

    \b
    Examples:
      gpt tokenize "sono andato a pesca"
      gpt tokenize --steps "massimale"
      echo "il gatto" | gpt tokenize | gpt tokenize --decode
    """
    if words and len(words) > 1 and not decode:
        raise UsageError("Put the text in quotes, so that its spaces are kept as they are.")
    text = " ".join(words) if words else None
    tokenizer, *others = tokenizers = reading.tokenizers()
    if decode + count + steps > 1 or (others and (decode or steps)):
        raise UsageError(
            "Choose one of --decode, --count and --steps; only --count takes several -m."
        )

    def chunks() -> Iterator[str]:
        arriving = source.chunks(text)
        if not (first := next(arriving, "")):
            raise UsageError(NEEDS_TEXT)
        return chain([first], arriving)

    def texts() -> Iterable[str]:
        return source.texts(text) if source.lines else [source.whole(text) or next(chunks())]

    if out.is_figure and not (others or steps or source.lines):
        out.show(_captioned(tokenizer, one, decode, count) for one in texts())
    elif decode:
        _decode(
            tokenizer, ([one] for one in texts()) if source.lines else [chunks()], out, source.lines
        )
    elif others:
        out.show(
            (CuttingsView(gptcli.compare_tokenizers(one, tokenizers), count) for one in texts()),
            many=source.lines,
        )
    elif steps:
        out.show(
            (MergesView(tokenizer.merges(t)) for t in texts()),
            many=source.lines,
        )
    elif source.lines:
        rows = (ids for group in source.groups(text) for ids in tokenizer.encode(group))
        out.show(
            (
                ValueView("count", len(ids)) if count else TokensView(ids, tokenizer.labels)
                for ids in rows
            ),
            many=True,
        )
    else:
        _encode(tokenizer, chunks(), out, count)


def _captioned(tokenizer: Vocabulary, text: str, decode: bool, count: bool) -> View:
    """A figure quotes its input, so that is read whole."""
    if decode:
        return ValueView("text", "".join(tokenizer.iter_decode([text])), tokenizer.origin(ids=text))
    if count:
        return ValueView("count", tokenizer.count(text), tokenizer.origin(text=text))
    tokens = tokenizer.tokenize(text)
    return TokensView(tokens.ids, lambda _: tokens.labels, tokens.origin)


def _encode(tokenizer: Vocabulary, chunks: Iterable[str], out: Output, count: bool) -> None:
    """Counts, and ids for a pipe, stream in flat memory."""
    if count:
        out.show([ValueView("count", tokenizer.count(chunks))])
    elif out.format or terminal.is_rich():
        parts = chain.from_iterable(tokenizer.iter_encode(chunks))
        out.show([TokensView(list(chain.from_iterable(parts)), tokenizer.labels)])
    else:
        skip = 1  # the space before the first id
        for spelled in tokenizer.iter_encode(chunks, lambda ids: " %d" * len(ids) % tuple(ids)):
            if joined := "".join(spelled):
                sys.stdout.write(joined[skip:])
                skip = 0
        sys.stdout.write("\n")


def _decode(
    tokenizer: Vocabulary, inputs: Iterable[Iterable[str]], out: Output, many: bool
) -> None:
    texts = map(tokenizer.iter_decode, inputs)
    if out.format:
        out.show((ValueView("text", "".join(pieces)) for pieces in texts), many=many)
        return
    for pieces in texts:
        piece = ""
        for piece in filter(None, pieces):
            sys.stdout.write(prose(piece) if sys.stdout.isatty() else piece)
        if many or (sys.stdout.isatty() and not piece.endswith("\n")):
            sys.stdout.write("\n")
