"""Self-contained HTML and SVG, from the templates beside this file."""

import io
from collections.abc import Iterable
from typing import Any

from rich.console import Console, RenderableType

PICTURE_WIDTH = 80
# rich's own template fetches a font from the web and draws a window frame.
_TERMINAL_SVG = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1010 {terminal_height}" width="1010">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<g transform="translate(17, 0)">{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def render(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gptcli.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template).render(**values) + "\n"


def literal_console(**options: Any) -> Console:
    """A console that reads nothing into text: no markup, emoji codes or highlighting."""
    return Console(markup=False, emoji=False, highlight=False, **options)


def terminal_svg(drawing: Iterable[RenderableType]) -> str:
    from rich.terminal_theme import DEFAULT_TERMINAL_THEME

    console = literal_console(
        file=io.StringIO(),
        width=PICTURE_WIDTH,
        record=True,
        color_system="truecolor",
        no_color=False,
    )
    for part in ("", *drawing, ""):
        console.print(part)
    return console.export_svg(
        theme=DEFAULT_TERMINAL_THEME, code_format=_TERMINAL_SVG, unique_id="gpt"
    )
