"""Vectors, and how near they are to each other."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from rich.text import Text

from gptcli.analysis.embedding import Similarities, TokenVectors
from gptcli.arrays import Array
from gptcli.result import Origin, Result
from gptcli.text.lines import excerpt
from gptcli.views.escaping import Token, token_text
from gptcli.views.grid import grid, grid_fits
from gptcli.views.style import (
    GREY,
    SERIES,
    bar,
    caption,
    fitted,
    line,
    numbers,
    shades,
    table,
    title,
    widest,
)
from gptcli.views.view import Drawing, Row, View, fields_of, plain_row

_SHOWN_TOKENS = 60


def pieces_note(pieces: Mapping[str, list[str]]) -> Drawing:
    if pieces:
        listed = "; ".join(
            f"{word} = {' + '.join(map(token_text, parts))}"
            for word, parts in list(pieces.items())[:4]
        )
        more = f"; and {len(pieces) - 4} more" if len(pieces) > 4 else ""
        yield caption(f"A word of several tokens is their mean: {listed}{more}.")


def _strip(vector: Array, cells: int) -> Text:
    return shades((vector[:cells] / max(float(np.quantile(np.abs(vector), 0.95)), 1e-9)).tolist())


@dataclass
class VectorView(View):
    text: str
    vector: Array
    method: str
    brief: bool = False
    origin: Origin = Result.origin

    def data(self) -> Mapping[str, Any]:
        return {"text": self.text, "vector": self.vector}

    def array(self) -> Array:
        return self.vector

    def header(self) -> Sequence[str]:
        return ["text", *map(str, range(len(self.vector)))]

    def rows(self) -> Iterable[Row]:
        return [[self.text, *self.vector.tolist()]]

    def plain(self) -> Iterable[str]:
        return [plain_row(self.vector.tolist())]

    def draw(self, width: int) -> Drawing:
        if self.brief:
            yield line(fitted(self.text, width // 2), numbers(self.vector[:16], width // 2))
            return
        yield title(f"“{excerpt(self.text, 50)}” as {len(self.vector)} numbers")
        yield from (
            caption(f"{self.method.capitalize()}."),
            "",
            Text(numbers(self.vector, width)),
            "",
        )
        strip, across = _strip(self.vector, len(self.vector)), 64 if width >= 70 else 16
        for start in range(0, len(self.vector), across):
            yield line((f"{start:>5} ", GREY), strip[start : start + across])
        yield caption("░▒▓█ positive, ╌─━ negative. Give two texts to compare them.")


@dataclass
class TokenVectorsView(View):
    result: TokenVectors

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def array(self) -> Array:
        return self.result.vectors

    def header(self) -> Sequence[str]:
        return ["token", *map(str, range(self.result.vectors.shape[1]))]

    def rows(self) -> Iterable[Row]:
        return (
            [Token(t), *v]
            for t, v in zip(self.result.tokens, self.result.vectors.tolist(), strict=True)
        )

    def draw(self, width: int) -> Drawing:
        labels, vectors = list(map(Token, self.result.tokens)), self.result.vectors
        label = widest(labels, 14)
        yield title(f"Each token's row of the embedding table: {len(labels)} × {vectors.shape[1]}")
        yield ""
        for name, token, vector in zip(
            labels[:_SHOWN_TOKENS], self.result.ids, vectors, strict=False
        ):
            yield line(
                fitted(name, label),
                (f"{token:>7} ", GREY),
                numbers(vector[:4], 23),
                " ",
                _strip(vector, max(width - label - 31, 0)),
            )
        cut = (
            f" The first {_SHOWN_TOKENS} are shown; a pipe gets all."
            if len(labels) > _SHOWN_TOKENS
            else ""
        )
        yield caption(f"A token has the same row in every sentence.{cut}")


@dataclass
class SimilaritiesView(View):
    result: Similarities

    def data(self) -> Mapping[str, Any]:
        return {name: value for name, value in fields_of(self.result).items() if value is not None}

    def array(self) -> Array:
        return self.result.similarity

    def header(self) -> Sequence[str]:
        by_layer = ("layer", "baseline") if self.result.by_layer is not None else ()
        return "similarity", "first", "second", *by_layer

    def rows(self) -> Iterable[Row]:
        r = self.result
        if r.by_layer is None:
            return ((float(r.similarity[a, b]), r.texts[a], r.texts[b]) for a, b in self._pairs())
        stages = list(zip(self._stages(), r.by_layer, self._baselines(), strict=True))
        return (
            (float(m[a, b]), r.texts[a], r.texts[b], stage, baseline)
            for a, b in self._pairs()
            for stage, m, baseline in stages
        )

    def draw(self, width: int) -> Drawing:
        r = self.result
        if r.by_layer is not None and len(r.texts) <= 4:
            yield from self._draw_layers(r.by_layer, width)
            return
        yield from (title("Cosine similarity"), caption(f"{r.method.capitalize()}."), "")
        if grid_fits(r.texts, len(r.texts), width, 6):
            yield from grid(
                r.texts,
                r.texts,
                lambda a, b: (f"{r.similarity[a, b]:.2f}", float(r.similarity[a, b])),
                width,
                6,
                numbered=0,
            )
        else:
            best = sorted(self._pairs(), key=lambda pair: -r.similarity[pair])[:20]
            yield table(
                (">cosine", "the closest pairs", ""),
                (
                    [f"{r.similarity[a, b]:.3f}", excerpt(r.texts[a]), excerpt(r.texts[b])]
                    for a, b in best
                ),
            )
        if r.baseline is not None and r.layer is not None:
            yield caption(f"Different words get {r.baseline[r.layer + 1]:.2f} here.")
        elif r.similarity.min() > 0.9:
            yield ""
            yield caption(
                "A model that was not tuned for similarity puts most texts close together. "
                "-m minilm was tuned for it."
            )

    def _draw_layers(self, by_layer: Array, width: int) -> Drawing:
        r, pairs = self.result, self._pairs()
        yield title(f"How context moves “{r.word}”: cosine between its vectors")
        yield from (
            caption(f"{'ABCD'[i]}  {excerpt(text, width - 4)}") for i, text in enumerate(r.texts)
        )
        yield ""
        columns = {f"{'ABCD'[a]}–{'ABCD'[b]}": by_layer[:, a, b] for a, b in pairs}
        colours = [*SERIES[: len(pairs)], GREY]
        if r.baseline is not None:
            columns["baseline"] = r.baseline
        room = (width - 10) // len(columns) - 10
        yield table(
            [">layer", *(name for column in columns for name in (f">{column}", ""))],
            (
                [
                    stage,
                    *(
                        cell
                        for cosines, colour in zip(columns.values(), colours, strict=False)
                        for cell in (f"{cosines[row]:.3f}", bar(cosines[row], room, colour))
                    ),
                ]
                for row, stage in enumerate(self._stages())
            ),
        )
        lowest = by_layer.min(axis=(1, 2))
        stage = int(lowest.argmin())
        yield ""
        if stage and lowest[0] - lowest[stage] > 0.01:
            parting = int(np.argmax(lowest < lowest[0] - 0.1 * (lowest[0] - lowest[stage]))) - 1
            yield caption(
                f"They start to part in layer {parting}, and are furthest apart "
                f"after layer {stage - 1}."
            )
        yield caption("At the input, the word has only its tokens and its position.")
        if r.baseline is not None:
            yield caption(self.baseline_note())
        if len(r.texts) == 2:
            yield caption("To see what one sense gets, add a third text that shares it.")

    def baseline_note(self) -> str:
        return (
            f"The baseline is what different words get: “{self.result.word}” in one text against "
            "the other words of another."
        )

    def _baselines(self) -> Sequence[float | None]:
        found = self.result.baseline
        return [None] * len(self._stages()) if found is None else list(map(float, found))

    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.result.texts)), 2))

    def _stages(self) -> list[str]:
        assert self.result.by_layer is not None
        return ["input", *map(str, range(len(self.result.by_layer) - 1))]
