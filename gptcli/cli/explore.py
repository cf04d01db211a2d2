import sys
from typing import Annotated

import typer

from gptcli.cli.command import Common
from gptcli.cli.models import Running
from gptcli.cli.source import Encoding, InputFile, Source, stdin_is_piped
from gptcli.errors import UsageError
lazy from gptcli.explore.app import Explorer


def explore_command(
    running: Running,
    common: Common,
    text: Annotated[
        str | None,
        typer.Argument(metavar="TEXT", show_default=False, help="The prompt to start from."),
    ] = None,
    input: InputFile = None,
    encoding: Encoding = None,
) -> None:
    """Play with a model in a full-screen view. ? shows its keys.

    \b
    Examples:
      gpt explore "sono andato a pesca"
      gpt explore -m gpt2 "When John and Mary went to the shops, John gave the bag to"
    """
    if stdin_is_piped() or not sys.stdout.isatty():
        raise UsageError(
            "explore needs a terminal. Give its text as an argument or with -i; in a "
            "pipe, use attend or inspect."
        )
    (prompt,) = next(Source(input, False, encoding).groups(text, optional=True))
    Explorer(running.load(), prompt, common.seed).run()
