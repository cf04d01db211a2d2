"""A figure as one HTML file that needs no network."""

from functools import cache

import jinja2
from markupsafe import Markup

from gptcli.views.escaping import visible
from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.figure import Figure, svg_element
from gptcli.views.svg.lettering import FONT
from gptcli.views.svg.theme import NAMED

# A figure is laid out for each, and page.css shows the one that suits the window.
WIDTHS = {"wide": 1120, "medium": 680, "narrow": 358}


def page(figure: Figure) -> str:
    shared = {
        "title": visible(figure.title),
        "model": visible(figure.origin.model),
        "facts": figure.facts(),
        "note": visible(figure.note),
        "colours": NAMED,
        "font": Markup(FONT),
    }
    if figure.interactive:
        name, values = figure.interactive
        return _templates().get_template(f"{name}.html").render({**shared, **values()}) + "\n"
    layouts = {name: inline(figure.body(width), width) for name, width in WIDTHS.items()}
    template = _templates().get_template("static.html")
    return template.render(**shared, layouts=layouts, data={"svg": figure.svg()}) + "\n"


def inline(canvas: Canvas, width: int) -> Markup:
    """A canvas has escaped its text already."""
    return Markup(svg_element(canvas, width))


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("gptcli.views")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    # Scripts and style sheets are copied in as they are, and are not templates themselves.
    environment.globals["source"] = lambda name: Markup(loader.get_source(environment, name)[0])
    return environment
