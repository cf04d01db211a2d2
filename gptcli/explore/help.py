"""The page that `?` opens."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from gptcli.views.style import caption, table, title

_KEYS = (
    ("e, Enter", "Edit the text. Enter or Esc ends that; until then, every key types."),
    ("space", "Sample the next token. 1 to 9 pick one from the list, and u undoes."),
    ("← ↑ ↓ →", "Choose a cell of the heat map."),
    ("l L, h H", "The layer and the head: the small letter steps down, the capital up."),
    ("x", "Switch this head off or on. The next tokens show what that changes."),
    ("t T", "Temperature: low sharpens the probabilities, and high flattens them."),
    ("k K, p P", "Top-k and top-p, which cut off the unlikely tokens."),
    ("?, F1", "This page. F1 works while you edit, too."),
    ("q", "Quit."),
)
_PANELS = (
    ("Head", "One head's attention. Rows look, and columns are looked at."),
    ("Heads from", "The heads that give the chosen cell most weight, if there is room."),
    ("Next token", "What may follow the text, after temperature, top-k and top-p."),
    ("Logit lens", "Each layer's best guess, and the rank that it gives the final one."),
    ("q, k", "The query and the key of the chosen cell, and its weight from them."),
)


class Help(ModalScreen[None]):
    AUTO_FOCUS = "VerticalScroll"  # so that the arrows scroll it on a small screen
    CSS = "Help { background: $background } .list { margin-bottom: 1 }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,question_mark,f1,q,enter,space", "dismiss"),
        Binding("ctrl+c", "app.quit"),
    ]

    def compose(self) -> ComposeResult:
        with VerticalScroll():
            for heading, rows in (("Keys", _KEYS), ("Panels", _PANELS)):
                yield Static(title(heading))
                yield Static(
                    table(("", ""), ((title(name), what) for name, what in rows)), classes="list"
                )
            yield Static(caption("Cells, heads, tokens and dials can be clicked. Esc goes back."))

    def on_click(self) -> None:
        self.dismiss()
