"""What each layer would predict."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gptcli.analysis.lens import Lens
from gptcli.views.escaping import Token
from gptcli.views.style import GREY, bar, caption, fitted, heat_style, line, percent, quoted, title
from gptcli.views.view import Drawing, Row, View, fields_of

_GUESS = 16


@dataclass
class LensView(View):
    result: Lens

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result) | {"settled": self.result.settled}

    def header(self) -> Sequence[str]:
        return "layer", "rank", "token", "id", "probability"

    def rows(self) -> Iterable[Row]:
        for layer in self.result.layers:
            for rank, guess in enumerate(layer.candidates, 1):
                yield layer.layer, rank, Token(guess.token), guess.id, guess.probability

    def draw(self, width: int) -> Drawing:
        lens = self.result
        yield title(self.heading())
        yield ""
        yield from draw_layers(lens, width)
        yield ""
        if lens.settled is not None:
            yield caption(f"{quoted(lens.target)} comes first from layer {lens.settled} on.")
        yield caption(self.method())

    def heading(self) -> str:
        lens = self.result
        return (
            f"What each layer would predict {'after' if lens.causal else 'in place of'} "
            f"{quoted(lens.tokens[lens.position])} (position {lens.position})"
        )

    def method(self) -> str:
        head = "the final norm and the output layer" if self.result.causal else "the output head"
        return f"Each layer's stream goes through {head}."


def draw_layers(lens: Lens, width: int) -> Iterator[Text]:
    shown = min(max((width - 32) // _GUESS, 1), len(lens.layers[0].candidates))
    room = width - 19 - shown * _GUESS
    yield line(
        ("layer " + "likeliest".ljust(shown * _GUESS) + " rank of " + quoted(lens.target), GREY)
    )
    for layer in lens.layers:
        guesses = (
            line(
                (
                    fitted(Token(guess.token), _GUESS - 5),
                    "bold" if guess.token == lens.target else "",
                ),
                (f"{guess.probability:4.0%}", heat_style(guess.probability)),
                " ",
            )
            for guess in layer.candidates[:shown]
        )
        yield line(
            (f"{layer.layer:>5} ", GREY),
            *guesses,
            f"{layer.target_rank:>5} {percent(layer.target_probability):>6} ",
            bar(layer.target_probability, room),
        )
