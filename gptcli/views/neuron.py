"""One neuron: the passages that excite it, and the tokens that it promotes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from rich.text import Text

from gptcli.analysis.neuron import Example, Neuron
from gptcli.views.escaping import Token, in_place, token_text, visible
from gptcli.views.style import caption, counted, heat_style, percent, table, title
from gptcli.views.view import Cells, Drawing, Row, View, fields_of

LIMITS = (
    "The peaks show one thing that excites it in this corpus, not all that it does at lower "
    "levels. The logits are its direct effect, for each unit of activation and a final stream of "
    "size 1; later layers may do more with it."
)
_NEGATIVES = 3


@dataclass
class NeuronView(View):
    result: Neuron

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return "kind", "value", "token", "file", "line", "text"

    def rows(self) -> Iterable[Row]:
        r = self.result
        for kind, examples in (("example", r.examples), ("negative", r.negative_examples)):
            yield from (
                (kind, x.activation, Token(x.token), x.file, x.line, x.text) for x in examples
            )
        yield from (
            ("fires_on", x.activation, Token(x.token), None, None, None) for x in r.fires_on
        )
        for kind, tokens in (("promotes", r.promotes), ("suppresses", r.suppresses)):
            yield from ((kind, x.effect, Token(x.token), None, None, None) for x in tokens)

    def draw(self, width: int) -> Drawing:
        yield from (title(self.heading()), caption(self.spread()))
        for heading, examples in self.groups():
            rows = ((f"{x.activation:.2f}", self.place(x), self._shaded(x)) for x in examples)
            yield from (
                "",
                title(heading),
                table((">peak", ">line", "passage, with the [peak]"), rows),
            )
        yield from ("", table(*self.tokens()), "", caption(LIMITS))

    def heading(self) -> str:
        return f"What excites neuron {self.result.layer}.{self.result.neuron}"

    def spread(self) -> str:
        r = self.result
        return (
            f"It is above zero on {percent(r.positive)} of {counted(r.tokens, 'token')}, "
            f"and its mean is {r.mean:.3g}."
        )

    def groups(self) -> Iterator[tuple[str, list[Example]]]:
        """The negative side too, if it is of a size that matters."""
        r = self.result
        yield "Highest", r.examples
        if r.negative_examples and -r.negative_examples[0].activation > self.peak() / 2:
            yield "Lowest, where its effects are reversed", r.negative_examples[:_NEGATIVES]

    def peak(self) -> float:
        r = self.result
        return max(abs(x.activation) for x in (*r.examples, *r.negative_examples)) or 1.0

    def place(self, example: Example) -> str:
        is_only_file = example.file == self.result.source
        return (
            f"{example.line}" if is_only_file else f"{PurePath(example.file).name}:{example.line}"
        )

    def tokens(self) -> Cells:
        r = self.result
        lists = {
            "mean is highest on": [(x.token, x.activation) for x in r.fires_on],
            "promotes": [(x.token, x.effect) for x in r.promotes],
            "suppresses": [(x.token, x.effect) for x in r.suppresses],
        }
        return ("", ""), [
            [name, ",  ".join(f"{token_text(token)}\xa0{value:+.2f}" for token, value in tokens)]
            for name, tokens in lists.items()
            if tokens
        ]

    def _shaded(self, example: Example) -> Text:
        text, sign = Text(), -1 if example.activation < 0 else 1
        # A vocabulary of words keeps no spaces.
        gap = " " * (" " in example.text and not any(" " in token for token in example.tokens))
        for at, (token, value) in enumerate(zip(example.tokens, example.activations, strict=True)):
            shown, heat = in_place(visible(token.replace("\n", "↵"))), sign * value / self.peak()
            shown = f"[{shown}]" if at == example.position else shown
            text.append(gap * bool(at)).append(shown, heat_style(heat) if heat > 0.1 else "")
        return text
