"""Attention as a heat map: numbers for a short text, shades and links for a long one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gptcli.analysis.attention import Attention, run_starts, shrunk
from gptcli.arrays import Array, largest
from gptcli.views.escaping import Token
from gptcli.views.grid import grid, grid_fits
from gptcli.views.style import (
    GREY,
    bar,
    caption,
    counted,
    fitted,
    line,
    quoted,
    shades,
    short,
    table,
    title,
    widest,
)
from gptcli.views.view import Drawing, Row, View, plain_row

THUMBNAIL, FIGURE_THUMBNAIL = 12, 40  # the most rows of one, in a terminal and in a figure
_SINK = 0.3


@dataclass
class AttentionView(View):
    result: Attention
    thumbnails: bool = False

    def data(self) -> Mapping[str, Any]:
        names = ("tokens", "ids", "layers", "heads", "attention", "sink_share")
        return {name: getattr(self.result, name) for name in names}

    def array(self) -> Array | None:
        return self.result.attention

    def header(self) -> Sequence[str]:
        return [*(["layer", "head"] if self.thumbnails else []), "token", *self._labels]

    def rows(self) -> Iterable[Row]:
        return ([*start, *row.tolist()] for start, row in self._labelled_rows())

    def _labelled_rows(self) -> Iterable[tuple[Row, Array]]:
        result = self.result
        matrices: list[tuple[list[int], Array]] = [([], result.mean)]
        if self.thumbnails and result.attention is not None:
            matrices = [
                ([result.layers[slot], result.heads[place]], result.attention[slot, place])
                for slot, place in np.ndindex(result.attention.shape[:2])
            ]
        for head, matrix in matrices:
            for label, row in zip(self._labels, matrix, strict=True):
                yield [*head, label], row

    def plain(self) -> Iterable[str]:
        yield plain_row(self.header())
        for start, row in self._labelled_rows():  # as `plain_row` would, but in one call a row
            shown = np.trim_zeros(row, "b").tolist()
            numbers = "\t%.6g" * len(shown) % tuple(shown)
            yield plain_row(start) + numbers + "\t0" * (len(row) - len(shown))

    def draw(self, width: int) -> Drawing:
        result, labels = self.result, self._labels
        unit = "word" if result.words else "token"
        yield title(f"Attention: {self.selection()}")
        yield caption(
            f"{counted(len(labels), unit)}. Rows look, columns are looked at; "
            "each row sums to 100%."
        )
        yield ""
        if self.thumbnails:
            yield from self._thumbnails(width)
        elif grid_fits(labels, len(labels), width, 4):
            yield from self._numbers(width)
        else:
            yield from self._overview(width)
        if windows := self.windows():
            yield from ("", caption(windows))
        if result.sink_removed:
            yield ""
            yield caption(
                f"The first {unit}, {quoted(result.first)}, took {result.sink_share:.0%}. It "
                "is left out, and each row is rescaled."
            )
        elif result.sink_share > max(_SINK, 1.2 * self._even_share()):
            yield ""
            yield caption(
                f"The first {unit}, {quoted(result.first)}, soaks up "
                f"{result.sink_share:.0%} of the "
                "others' attention. Heads often park there when they have nothing to fetch. "
                "--no-sink leaves it out."
            )

    @property
    def _labels(self) -> list[Token]:
        return list(map(Token, self.result.tokens))

    def _even_share(self) -> float:
        """What the first token would get if every row were spread evenly."""
        count = len(self.result.tokens)
        return (
            float(np.mean(1 / np.arange(2, max(count, 2) + 1))) if self.result.causal else 1 / count
        )

    def windows(self) -> str:
        """Which of these layers lose sight of the text's start, if any do."""
        result = self.result
        sliding = [
            n for n, first in zip(result.layers, result.first_keys, strict=True) if first[-1]
        ]
        if not sliding:
            return ""
        where = _listed("layer", sliding)
        return f"A sliding window masks the tokens that are too far back, in {where}."

    def scope(self) -> str:
        """The heads that the result holds."""
        layers, heads = self.result.layers, self.result.heads
        if len(layers) == len(heads) == 1:
            return f"head {layers[0]}.{heads[0]}"
        where = f"{_listed('layer', layers)}, {_listed('head', heads)}"
        return f"{len(layers) * len(heads)} heads ({where})"

    def selection(self) -> str:
        """What the drawing shows of them."""
        if len(self.result.layers) == len(self.result.heads) == 1:
            return self.scope()
        return f"{'each' if self.thumbnails else 'mean'} of {self.scope()}"

    def _numbers(self, width: int) -> Drawing:
        result, labels = self.result, self._labels
        sign = "%" if grid_fits(labels, len(labels), width, 5) else ""

        first_keys = result.first_keys.min(axis=0)

        def cell(row: int, column: int) -> tuple[str, float] | None:
            weight = float(result.mean[row, column])
            is_masked = (result.causal and column > row) or column < first_keys[row]
            return None if is_masked else (f"{100 * weight:.0f}{sign}", weight)

        return grid(labels, labels, cell, width, 4 + len(sign), numbered=int(result.sink_removed))

    def _overview(self, width: int) -> Drawing:
        result, labels, first = self.result, self._labels, int(self.result.sink_removed)
        count, digits = len(labels), len(str(len(labels)))
        side = min(count, 32, max(width - 20, 4))
        cell = 2 if 2 * side + digits + 12 <= width else 1
        starts = run_starts(count, side).tolist()
        runs = zip(starts, [*starts[1:], count], strict=True)
        joint = " " if result.words else ""
        names = labels if side == count else [Token(joint.join(labels[a:b])[:30]) for a, b in runs]
        label = widest(names, width - side * cell - digits - 2)
        ruler = "".join(f"{start + first:<{4 * cell}}" for start in starts[::4])
        yield line(" " * (digits + label + 2), (ruler, GREY))
        for start, name, row in zip(starts, names, shrunk(result.mean, side), strict=True):
            yield line(
                (f"{start + first:>{digits}} ", GREY),
                fitted(name, label),
                " ",
                shades(np.sqrt(row).tolist(), cell),
            )
        merged = (
            f" Each cell joins about {count / side:.1f}; -o page.html shows them all."
            if side < count
            else ""
        )
        yield caption(f"· 1%  ░ 9%  ▒ 25%  ▓ 49%  █ 81% and up.{merged}")

        links = result.mean * (1 - np.eye(count, dtype=np.float32))
        links[:, : 1 - first] = 0
        yield ""
        yield title("Strongest links, apart from a token to itself or to the first")
        yield table(
            (">", "looks", ">", "at", ">weight", ""),
            (
                [
                    str(q + first),
                    short(labels[q], 16),
                    str(k + first),
                    short(labels[k], 16),
                    f"{links[q, k]:.0%}",
                    bar(links[q, k], width // 5),
                ]
                for q, k in (divmod(place, count) for place in largest(links.ravel(), 10).tolist())
                if links[q, k] > 0
            ),
        )

    def _thumbnails(self, width: int) -> Drawing:
        result = self.result
        assert result.attention is not None
        side = min(len(result.tokens), THUMBNAIL)
        cell = 2 if side <= 5 else 1
        size = max(side * cell, 5) + 2
        across = max(width // size, 1)
        heads = list(np.ndindex(result.attention.shape[:2]))
        if (count := len(result.heads)) > 1:  # rows that end where a layer does, if they can
            across = next(
                (n for n in range(across, across // 2, -1) if count % n == 0 or n % count == 0),
                across,
            )
        for start in range(0, len(heads), across):
            group = heads[start : start + across]
            yield line(
                (
                    (
                        "".join(
                            f"{result.layers[a]}.{result.heads[b]}".ljust(size) for a, b in group
                        )
                    ),
                    "bold",
                )
            )
            pictures = [np.sqrt(shrunk(result.attention[head], side)).tolist() for head in group]
            for row in range(side):
                yield line(
                    *(line(shades(p[row], cell), " " * (size - side * cell)) for p in pictures)
                )
        yield caption("· 1%  ░ 9%  ▒ 25%  ▓ 49%  █ 81% and up. See one with --head LAYER.HEAD.")


def _listed(noun: str, numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"{noun} {numbers[0]}"
    unbroken = numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{noun}s " + (
        f"{numbers[0]}–{numbers[-1]}" if unbroken else ", ".join(map(str, numbers))
    )
