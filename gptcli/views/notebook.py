"""Results in a notebook. Each is a picture or a frame of its own, so no two can clash."""

import base64
from contextlib import suppress
from html import escape

from gptcli.errors import GptError
from gptcli.result import Result
from gptcli.views.catalog import view_of
from gptcli.views.escaping import visible
from gptcli.views.figures.catalog import figure_of
from gptcli.views.pages import page

MOST_CHARACTERS = 20_000_000  # of a page, which is saved inside the notebook
_WIDTH = 880  # about that of a cell

# Where scripts may not run, as in a preview or an untrusted notebook, the picture stays.
_FRAME = """\
<div><img alt="{title}" style="max-width: 100%" src="data:image/svg+xml;base64,{picture}">\
<iframe title="{title}" style="display: block; width: 100%; height: 0; border: 0" \
srcdoc="{page}"></iframe></div>"""


def bundle(result: Result) -> dict[str, str]:
    """The result by MIME type. A notebook shows the richest that it can."""
    figure = figure_of(view_of(result))
    picture = figure.svg(None if figure.interactive else _WIDTH)
    if figure.interactive:
        with suppress(GptError):  # too large for a page
            if len(html := page(figure)) <= MOST_CHARACTERS:
                title, encoded = escape(visible(figure.title)), base64.b64encode(picture.encode())
                frame = _FRAME.format(title=title, picture=encoded.decode(), page=escape(html))
                return {"text/html": frame}
    return {"image/svg+xml": picture}
