import shlex
from pathlib import Path
from typing import Annotated

import typer

import gptcli
from gptcli.cli import terminal
from gptcli.cli.models import Choice


def export_command(
    choice: Choice,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE.gguf", show_default=False, help="The file to write."
        ),
    ],
) -> None:
    """Write a model as GGUF, for llama.cpp and Ollama.

    transformers needs no export: it opens a model's folder as it is.

    \b
    Examples:
      gpt export -o model.gguf
      gpt export -m demo -o demo.gguf
    """
    gptcli.load(choice.name()).export(output)
    terminal.say(f"Saved {output}. Try: llama-completion -m {shlex.quote(str(output))} -p TEXT")
