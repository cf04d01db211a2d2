"""A progress bar for training in a notebook. It is plain HTML, so it needs no widgets."""

import sys
import time
from collections.abc import Callable
from typing import Any

lazy from gptcli.training.events import Progress

_PAUSE = 0.25  # seconds between updates, since each is a message to the browser


def notebook_bar() -> Callable[[Progress], None] | None:
    """None outside a notebook. Inside one, IPython has been imported already."""
    ipython: Any = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return None
    shown = ipython.display.display(_bar(0, "reading the text"), raw=True, display_id=True)
    last = 0.0

    def update(now: Progress) -> None:
        nonlocal last
        if now.fraction >= 1 or time.monotonic() > last + _PAUSE:
            last = time.monotonic()
            shown.update(_bar(now.fraction, status(now)), raw=True)

    return update


def status(now: Progress) -> str:
    return f"step {now.step:,}  loss {now.loss:.2f}  {now.tokens_per_second:,.0f} tokens/s"


def _bar(fraction: float, words: str) -> dict[str, str]:
    text = f"{min(fraction, 1):.0%}  {words}"
    bar = f'<progress value="{fraction:.3f}" style="width: 20em; max-width: 50%"></progress>'
    return {"text/html": f'{bar} <span style="white-space: pre">{text}</span>', "text/plain": text}
