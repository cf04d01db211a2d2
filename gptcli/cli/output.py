"""Where a command's result goes: the terminal, a pipe, or a file."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from gptcli.cli import terminal
lazy from gptcli.views.formats import json_parts, save
lazy from gptcli.views.view import View


@dataclass
class Output:
    json: Annotated[bool, typer.Option("--json", help="Print the data as JSON.")] = False
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Save as .json, .csv, .npy, .svg or .html."
        ),
    ] = None

    @property
    def format(self) -> str:
        """A file's extension, or "" for text on stdout."""
        return self.output.suffix.lower() if self.output else ".json" if self.json else ""

    @property
    def is_figure(self) -> bool:
        return self.format in (".svg", ".html")

    def show(self, views: Iterable[View], *, many: bool = False) -> None:
        """`views` may be lazy: the destination is checked before any of them is computed."""
        if self.output:
            save(self.output, views, many)
            terminal.say(f"Saved {self.output}.")
            return
        for view in views:
            if self.json:
                sys.stdout.writelines(json_parts(view.data()))
                sys.stdout.write("\n")
            elif terminal.is_rich():
                terminal.draw(view.draw(terminal.console().width))
            else:
                sys.stdout.writelines(f"{line}\n" for line in view.plain())
            sys.stdout.flush()
