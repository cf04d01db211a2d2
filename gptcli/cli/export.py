import shlex
from pathlib import Path
from typing import Annotated

import typer

from gptcli.cli import terminal
from gptcli.cli.models import Choice
from gptcli.errors import UsageError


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
    if output.suffix.lower() != ".gguf":
        raise UsageError("The name after -o must end in .gguf.")
    from gptcli.checkpoint.gguf import export_gguf
    from gptcli.checkpoint.loading import load_model
    from gptcli.files import replacing

    model = load_model(choice.name(), thorough=True)
    with replacing(output) as scratch:
        export_gguf(model, scratch)
    terminal.say(f"Saved {output}. Try: llama-completion -m {shlex.quote(str(output))} -p TEXT")
