"""Turning a function into a command. Options that commands share are written once, as groups."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from gptcli import __version__
from gptcli.cli import terminal
from gptcli.errors import UsageError
lazy from gptcli.cores import limit_threads

_MODEL_FILE = re.compile(
    r".*(config|tokenizer|vocab|_map|modules|index|^run)\.json|metrics\.jsonl|(model.*|resume|history)\.safetensors"
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gpt {__version__}")
        raise typer.Exit


@dataclass
class Common:
    """Every command takes these, before or after its name."""

    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Make random choices repeatable.")
    ] = None
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="Cores to use. [default: all]")
    ] = None
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="No progress and no notes.")] = False
    version: Annotated[
        bool,
        typer.Option("--version", is_eager=True, callback=_show_version, help="Show the version."),
    ] = False


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


def _refuse_repeats(command: Any, context: Any, arguments: list[str]) -> None:
    """Of an option that takes one value, Typer would keep the last and drop the others."""
    if context.resilient_parsing:  # the shell is completing
        return
    *_, met = command.make_parser(context).parse_args(list(arguments))
    earlier = context.find_root().params if context.parent else {}
    for option in met:
        if option.param_type_name != "option" or option.multiple or option.is_flag:
            continue
        if met.count(option) > 1 or earlier.get(option.name) is not None:
            raise UsageError(f"{' / '.join(option.opts)} is given twice, and takes one value.")


def with_groups(function: Callable[..., None]) -> Callable[..., None]:
    """Typer sees a dataclass parameter's fields as options; the function gets the object."""
    declared = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in declared.items() if is_dataclass(p.annotation)
    }
    groups["common"] = Common
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    own = [parameter for name, parameter in declared.items() if name not in groups]
    shared = [parameter for parameters in members.values() for parameter in parameters.values()]
    context = inspect.Parameter(
        "_context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context
    )
    flat = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared, context)]

    def command(_context: typer.Context, **values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members[name]})
        common = values["common"] if "common" in declared else values.pop("common")
        if common.seed is None:
            common.seed = _context.find_root().params.get("seed")
        if common.threads:
            limit_threads(common.threads)
        if common.quiet:
            terminal.silence()
        _protect_inputs(_context.params)
        try:
            function(**values)
            sys.stdout.flush()
        except OSError as error:
            _abandon_broken_stdout()
            if not isinstance(error, BrokenPipeError):  # a reader such as `head` has had enough
                raise

    command.__doc__ = function.__doc__
    command.__annotations__ = {each.name: each.annotation for each in flat}
    command.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    return command


def _abandon_broken_stdout() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        terminal.abandon(sys.stdout)


def _protect_inputs(options: dict[str, Any]) -> None:
    """No command writes over a file that it reads, or over a file of a model."""
    if not options.get("output"):
        return
    output = Path(options["output"])
    if options.get("index") and Path(options["index"]).resolve() == output.resolve():
        raise UsageError(f"{output} is this command's index. Choose another name after -o.")
    if not output.is_file():
        return
    others = map(options.get, ("among", "pairs", "ablate_with"))
    named = [Path(name) for name in (*(options.get("input") or ()), *others) if name]
    inputs = [path.stat() for path in named if path.exists()]
    with suppress(OSError, AttributeError):  # there may be no real stdin
        inputs.append(os.fstat(sys.stdin.fileno()))
    places = [output, *output.resolve().parents]  # a folder's files are inputs too
    if any(os.path.samestat(place.stat(), each) for place in places for each in inputs):
        raise UsageError(f"{output} is this command's own input. Choose another name after -o.")
    if _MODEL_FILE.fullmatch(output.name) and output.with_name("config.json").exists():
        raise UsageError(f"{output} is part of a model. Choose another name after -o.")
