import shlex
from pathlib import Path
from typing import Annotated, Literal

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
    quantize: Annotated[
        Literal["f16", "q8_0"] | None,
        typer.Option(help="Round the weights to 16 or 8 bits. [default: as they are stored]"),
    ] = None,
) -> None:
    """Write a model as GGUF, for llama.cpp and Ollama.

    Ollama's Modelfile goes beside it, with the chat template and the stop words.
    transformers needs no export: it opens a model's folder as it is.

    \b
    Examples:
      gpt export -o model.gguf
      gpt export -m demo -o demo.gguf --quantize q8_0
    """
    saved = gptcli.load(choice.name()).export(output, quantize=quantize)
    terminal.say(f"Saved {output}. Try: llama-completion -m {shlex.quote(str(output))} -p TEXT")
    if saved.modelfile:
        terminal.say(f"Saved {saved.modelfile}. To add the model to Ollama: {saved.ollama_create}")
