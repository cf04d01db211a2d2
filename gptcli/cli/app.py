"""The `gpt` program: its commands, and the one place where failures become messages."""

import gc
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import typer

from gptcli.cli import terminal
from gptcli.cli.command import Command, Group, with_groups
from gptcli.errors import GptError, UsageError

COMMANDS = {
    "train": "train",
    "generate": "generate",
    "tokenize": "tokenize",
    "embed": "embed",
    "attend": "attend",
    "explore": "explore",
    "export": "export",
}
INSPECT_VIEWS = {
    "summary": "inspect_model",
    "next": "inspect_text",
    "score": "inspect_text",
    "trace": "inspect_text",
    "lens": "inspect_text",
    "positions": "inspect_model",
    "cost": "inspect_model",
    "heads": "inspect_parts",
    "neuron": "inspect_parts",
    "probe": "inspect_parts",
    "why": "inspect_causes",
    "patch": "inspect_causes",
    "circuit": "inspect_causes",
    "training": "inspect_training",
    "learn": "inspect_training",
}

_ABOUT = """Train a GPT on your own text, run pretrained ones, and see what happens inside.

\b
Examples:
  gpt attend "sono andato a pesca"
  gpt train examples/corpus.txt
  gpt generate --temperature 0.8
"""
_ABOUT_INSPECT = """Look inside a model. With no view named, this is `summary`.

\b
Examples:
  gpt inspect
  gpt inspect next "il gatto mangia il"
"""


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """With every command; or, to start sooner, only with the one that the arguments name."""
    app = _group(_ABOUT, add_completion=True)
    app.callback()(with_groups(_root))
    inspect = _group(_ABOUT_INSPECT, add_completion=False)
    first, second, *_ = [*arguments, "", ""]
    commands: list[str]
    if first == "inspect":
        commands, views = [], [second] if second in INSPECT_VIEWS else list(INSPECT_VIEWS)
    else:
        commands, views = (
            ([first], []) if first in COMMANDS else (list(COMMANDS), list(INSPECT_VIEWS))
        )
    for group, names, modules in ((app, commands, COMMANDS), (inspect, views, INSPECT_VIEWS)):
        for name in names:
            module = import_module(f"gptcli.cli.{modules[name]}")
            group.command(name, cls=Command)(with_groups(getattr(module, f"{name}_command")))
    app.add_typer(inspect, name="inspect")
    return app


def _group(about: str, *, add_completion: bool) -> typer.Typer:
    return typer.Typer(
        cls=Group,
        help=about,
        add_completion=add_completion,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def _root() -> None:
    pass


def _arranged(arguments: list[str]) -> list[str]:
    """`gpt inspect [OPTIONS]` is the summary, and a view's options may come before its name."""
    if "inspect" not in arguments or {*arguments[: (at := arguments.index("inspect") + 1)]} & {
        *COMMANDS
    }:
        return arguments or ["--help"]
    rest = arguments[at:]
    if rest in (["--help"], ["-h"]) or (rest and not rest[0].startswith("-")):
        return arguments
    named = (
        i
        for i, word in enumerate(rest)
        if word in INSPECT_VIEWS and rest[i - 1] not in ("-m", "--model")
    )
    place = next(named, None)
    return [*arguments[:at], "summary" if place is None else rest.pop(place), *rest]


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    arguments = _arranged(list(arguments))
    with warnings.catch_warnings():
        terminal.start()
        try:
            if sys.stdout is None:
                raise GptError("There is nowhere to write the result: stdout is closed.")
            command = typer.main.get_command(build_app(arguments))
            program = "gptcli" if "gptcli" in Path(sys.argv[0]).stem else "gpt"
            status = command.main(
                arguments, program, standalone_mode=False, windows_expand_args=False
            )
            return status if isinstance(status, int) else 0
        except KeyboardInterrupt, typer.Abort:
            return 130
        except typer.TyperException as error:
            path = getattr(getattr(error, "ctx", None), "command_path", "gpt")
            return _fail(f"{error.format_message()} See `{path} --help`.", error.exit_code)
        except GptError as error:
            return _fail(error.message, 2 if isinstance(error, UsageError) else 1)
        except MemoryError:
            return _fail("Out of memory. Try a shorter text or a smaller model.", 1)
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":  # PyTorch's, which may not be installed
                raise
            return _fail("The GPU is out of memory. Try a shorter text or a smaller model.", 1)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            return _fail(f"{place}{error.strerror or error}.", 1)


def _fail(message: str, status: int) -> int:
    terminal.error(message)
    return status


def main() -> None:
    gc.set_threshold(150_000)  # importing makes many objects and no garbage
    status = run(sys.argv[1:])
    gc.freeze()  # nor is there a reason to look for any on the way out
    sys.exit(status)
