"""The app: keys and clicks change the controls; a thread runs the model; the panels redraw."""

import asyncio
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Static

from gptcli.api.model import GPT
from gptcli.errors import GptError
from gptcli.explore import panels
from gptcli.explore.controls import STOPS, Controls
from gptcli.explore.help import Help
from gptcli.explore.layout import Layout, arrange
from gptcli.views.escaping import visible
from gptcli.views.style import RED, line
lazy from gptcli.analysis.prediction import NextTokens
lazy from gptcli.analysis.session import Snapshot

_DIALS = {"l": "layer", "h": "head", "t": "temperature", "k": "top_k", "p": "top_p"}
_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


class Panel(Static):
    auto_links = False  # or Textual would underline all that is clickable

    def show(self, lines: list[Text], width: int) -> None:
        for text in lines:
            text.truncate(width, overflow="crop")
        self.update(line(Text("\n").join(lines)), layout=False)


class Explorer(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    CSS = """
    Screen { overflow: hidden }
    Panel { height: 1; text-wrap: nowrap }
    #board { height: 1fr }
    #left { width: auto; margin-right: 1 }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "sample"),
        Binding("u,backspace", "undo"),
        Binding("x", "switch_head"),
        Binding("e,enter", "edit"),
        Binding("escape", "leave_prompt"),
        Binding("question_mark,f1", "help"),
        Binding("q,ctrl+c", "quit"),
        *(Binding(str(number), f"pick({number})") for number in range(1, 10)),
        *(Binding(key, f"move{step}") for key, step in _MOVES.items()),
        *(Binding(key, f"turn('{name}', -1)") for key, name in _DIALS.items()),
        *(Binding(key.upper(), f"turn('{name}', 1)") for key, name in _DIALS.items()),
    ]

    def __init__(self, model: GPT, text: str = "", seed: int | None = None) -> None:
        super().__init__()
        self.model, self.controls = model, Controls()
        self.snapshot: Snapshot | None = None
        self.untouched: Snapshot | None = None  # the same text with no head switched off
        self.table: NextTokens | None = None
        self._session = model.session(seed=seed)
        self._history: list[tuple[str, list[int]]] = []
        self._samples_owed, self._busy, self._problem = 0, False, ""
        self._thread = ThreadPoolExecutor(1)
        self._place(text, self._session.ids_of(text))

    def compose(self) -> ComposeResult:
        hint = f"Type a text for {visible(self.model.name)}, then Enter. F1 is help."
        yield Input(_editable(self.controls.text), hint, compact=True, select_on_focus=False)
        yield Panel(id="tokens")
        with Horizontal(id="board"):
            yield Vertical(Panel(id="map"), Panel(id="heads"), id="left")
            yield Vertical(Panel(id="next"), Panel(id="lens"))
        yield from (Panel(id="sums"), Panel(id="dials"), Panel(id="keys"))

    def on_mount(self) -> None:
        warnings.showwarning = self._notify_of  # stderr is under the screen
        if not self.controls.text:
            self.action_edit()
        self.call_after_refresh(self._changed)

    def on_resize(self) -> None:
        self.call_after_refresh(self._redraw)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.value == _editable(self.controls.text) and not self._problem:
            return
        try:
            self._place(text := event.value.replace("↵", "\n"), self._session.ids_of(text))
            self._history.clear()
        except GptError as error:
            self._problem = error.message
        self._changed()

    def on_input_submitted(self) -> None:
        self.action_leave_prompt()

    def action_edit(self) -> None:
        self.query_one(Input).focus().action_end()

    def action_leave_prompt(self) -> None:
        self.set_focus(None)

    def action_help(self) -> None:
        self.push_screen(Help())

    def action_show_head(self, layer: int, head: int) -> None:
        self.controls.layer, self.controls.head = layer, head
        self._redraw("map", "heads", "sums", "dials")

    def action_turn(self, name: str, by: int) -> None:
        """These only redraw: the model does not run."""
        controls, config = self.controls, self.model.config
        if name in STOPS:
            place = STOPS[name].index(controls.filters[name]) + by
            controls.filters[name] = STOPS[name][min(max(place, 0), len(STOPS[name]) - 1)]
            self._redraw("next", "dials")
            return
        setattr(controls, name, (getattr(controls, name) + by) % getattr(config, f"{name}s"))
        self.action_show_head(controls.layer, controls.head)

    def action_move(self, down: int, right: int) -> None:
        self.action_select(self.controls.query + down, self.controls.key + right)

    def action_select(self, query: int, key: int) -> None:
        last = max(len(self.controls.ids) - 1, 0)
        self.controls.query, self.controls.key = (min(max(at, 0), last) for at in (query, key))
        self.set_focus(None)
        self._redraw("map", "heads", "sums")

    def action_sample(self) -> None:
        self._samples_owed += self.model.config.predicts
        self._changed()

    def action_pick(self, number: int) -> None:
        if self.table and self._is_current() and number <= len(self.table.candidates):
            self._append(self.table.candidates[number - 1].id)
            self._changed()

    def action_undo(self) -> None:
        self._samples_owed = 0
        if self._history:
            self._place(*self._history.pop())
            self._show_text()
            self._changed()

    def action_switch_head(self) -> None:
        self.controls.off ^= {(self.controls.layer, self.controls.head)}
        self._changed()

    def _place(self, text: str, ids: list[int]) -> None:
        controls, self._problem = self.controls, ""
        controls.text, controls.ids = text, ids
        controls.query = controls.key = max(len(ids) - 1, 0)

    def _append(self, token: int) -> None:
        """The token itself is kept: encoding the longer text again might cut it differently."""
        controls = self.controls
        if len(controls.ids) >= self.model.config.context:
            self._samples_owed = 0
            self.notify(f"The context of {self.model.config.context:,} tokens is full.")
            return
        self._history.append((controls.text, controls.ids))
        (typed, first), ids = self._history[0], [*controls.ids, token]
        self._place(typed + self._session.continuation(first, ids[len(first) :]), ids)
        self._show_text()

    def _show_text(self) -> None:
        prompt = self.query_one(Input)
        with prompt.prevent(Input.Changed):
            prompt.value = _editable(self.controls.text)
        prompt.action_end()

    def _is_current(self) -> bool:
        shown, wanted = self.snapshot, self.controls
        return not wanted.ids or (
            shown is not None and (shown.ids, shown.off) == (wanted.ids, wanted.off)
        )

    def _changed(self) -> None:
        if not self._busy:
            self._busy = True
            self.run_worker(self._catch_up())

    async def _catch_up(self) -> None:
        """Run the model until the screen is current. Texts typed meanwhile are skipped."""
        controls, loop = self.controls, asyncio.get_running_loop()
        try:
            while not self._is_current() or self._samples_owed:
                if not self._is_current():
                    looked = loop.run_in_executor(
                        self._thread, self._session.look, controls.ids, controls.off
                    )
                    self.untouched, self.snapshot = await looked
                    self._redraw()
                elif self.snapshot and self.snapshot.logits is not None:
                    self._samples_owed -= 1
                    self._append(self._session.draw(self.snapshot.logits, controls.filters))
        except GptError as error:
            self._problem, self._samples_owed, self.snapshot = error.message, 0, None
        finally:
            self._busy = False
        self._redraw("tokens", "dials", "keys")

    def _redraw(self, *names: str) -> None:
        config, tokens = self.model.config, len(self.snapshot.ids) if self.snapshot else 0
        layout = arrange(*self.size, tokens, config.layers * config.predicts)
        for name in names or layout.sizes:
            panel, (width, height) = self.query_one(f"#{name}", Panel), layout.sizes[name]
            panel.styles.width, panel.styles.height = width, height
            panel.show(self._drawing(name, layout) if height else [], width)

    def _drawing(self, name: str, layout: Layout) -> list[Text]:
        controls, snapshot, (width, height) = self.controls, self.snapshot, layout.sizes[name]
        if name in ("dials", "keys"):
            return panels.dials(controls) if name == "dials" else panels.keys()
        if name == "tokens" and self._problem:
            return [line((visible(self._problem), RED))]
        if snapshot is None:
            return []
        if name == "tokens":
            return panels.token_strip(snapshot, width)
        if name == "map":
            return panels.heat_map(snapshot, controls, layout.grid)
        if name == "heads":
            return panels.strongest_heads(snapshot, controls, width, height)
        if name == "sums":
            return panels.arithmetic(snapshot, controls, width)
        if snapshot.lens is None or snapshot.logits is None:
            return [line("An encoder predicts no next token.")] if name == "next" else []
        if name == "lens":
            return panels.lens_rows(snapshot.lens, width, height)
        rows = max(height - 1, 1)
        self.table = self._session.table(snapshot.logits, controls.filters, rows)
        before = None
        if snapshot.off and self.untouched and self.untouched.logits is not None:
            before = self._session.probabilities(self.untouched.logits, controls.filters)
        return panels.next_tokens(self.table, before, sorted(snapshot.off), width)

    def _notify_of(self, message: Warning | str, *_: Any, **__: Any) -> None:
        self.notify(visible(str(message)), markup=False)


def _editable(text: str) -> str:
    return visible(text.replace("\n", "↵"))
