"""The console that drawings are printed on."""

from typing import Any

from rich.console import Console


def literal_console(**options: Any) -> Console:
    """A console that reads nothing into text: no markup, emoji codes or highlighting."""
    return Console(markup=False, emoji=False, highlight=False, **options)
