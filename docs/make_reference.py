"""Write docs/commands.md from the program's own help. A test checks that it is current."""

from pathlib import Path

import typer

from gptcli.cli.app import COMMANDS, INSPECT_VIEWS, build_app

HEADING = """# Command reference

`make docs` writes this page from the code. [usage.md](usage.md) has the rules that all commands
share, and their JSON fields.
"""


def reference() -> str:
    root, sections = typer.main.get_command(build_app()), [HEADING]
    for path in [*([name] for name in COMMANDS), *(["inspect", view] for view in INSPECT_VIEWS)]:
        command, context = root, root.context_class(root, info_name="gpt", terminal_width=100)
        for name in path:
            command = command.commands[name]
            context = command.context_class(command, parent=context, info_name=name)
        sections.append(f"## gpt {' '.join(path)}\n\n```text\n{command.get_help(context)}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(reference(), encoding="utf-8")
