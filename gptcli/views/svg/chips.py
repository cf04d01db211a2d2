"""Tokens in lines, each on a colour of its own or on the shade of a number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.views.escaping import token_text
from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.lettering import SIZE, clipped, text_width
from gptcli.views.svg.shading import Scale
from gptcli.views.svg.theme import NEGATIVE, POSITIVE, QUIET, RULE, TINTS


@dataclass(frozen=True)
class Chips:
    tokens: Sequence[str]
    under: Sequence[str] = ()  # a number under each
    values: Sequence[float] = ()  # what `scale` shades them by
    scale: Scale | None = None
    size: float = SIZE

    def natural_width(self) -> float:
        return sum(text_width(token_text(token), self.size) + 10 for token in self.tokens)

    def draw(self, width: float) -> Canvas:
        tall = self.size + 8
        step = tall + (22 if self.under else 3)
        levels = self.scale.levels(np.array(self.values)).tolist() if self.scale else []
        canvas, x, y = Canvas(), 0.0, 0.0
        for index, token in enumerate(self.tokens):
            label = clipped(token_text(token), width - 8, self.size)
            under = self.under[index] if self.under else ""
            wide = max(text_width(label, self.size), text_width(under, 12)) + 8
            if x and x + wide > width + 0.01:
                x, y = 0, y + step
            if levels:
                fill, opacity = POSITIVE if levels[index] > 0 else NEGATIVE, abs(levels[index])
                canvas.rect(x, y, wide, tall, fill, rx=3, fill_opacity=opacity, stroke=RULE)
            else:
                canvas.rect(x, y, wide, tall, TINTS[index % len(TINTS)], rx=3)
            canvas.text(x + wide / 2, y + tall / 2, label, size=self.size, anchor="middle")
            canvas.text(x + wide / 2, y + tall + 9, under, QUIET, size=12, anchor="middle")
            x, canvas.height = x + wide + 2, y + step - 3
        if self.scale:
            canvas.append(self.scale.draw(width), 10)
        return canvas
