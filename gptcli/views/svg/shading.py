"""Numbers as shades: blue above zero and orange below, over the paper."""

import base64
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from gptcli.arrays import Array
from gptcli.views.svg.axes import linear_axis, number
from gptcli.views.svg.canvas import Canvas
from gptcli.views.svg.lettering import SMALL, text_width, wrapped
from gptcli.views.svg.theme import NEGATIVE, POSITIVE, QUIET, RULE

_STEPS = 32  # of opacity, on each side of zero
MOST_SHAPES = 2500  # more cells than this are drawn as pixels


@dataclass(frozen=True)
class Scale:
    name: str
    high: float = 1.0
    signed: bool = False
    percent: bool = False
    root: bool = False  # shade by the square root, so that small values show

    def levels(self, values: Array) -> Array:
        """From -1 to 1."""
        shares = np.clip(np.nan_to_num(values) / self.high, -float(self.signed), 1)
        levels: Array = np.sign(shares) * np.sqrt(np.abs(shares)) if self.root else shares
        return levels

    def draw(self, width: float, as_pixels: bool = False) -> Canvas:
        """The legend."""
        canvas, left, length = Canvas(32), 18, min(width - 36, 220)
        low = -self.high if self.signed else 0.0
        ramp = np.linspace(-float(self.signed), 1, 40)[None]
        canvas.place(shaded(ramp, length, 11, as_pixels=as_pixels), left, 0)
        canvas.rect(left, 0, length, 11, "none", stroke=RULE)
        ticks, end = linear_axis([low, float(self.high)], 5, tight=True).ticks, -99.0
        for tick in [0, 0.1, 0.25, 0.5, 1] if self.root and self.high == 1 else ticks:
            level, label = float(self.levels(np.array(tick))), number(tick, self.percent)
            x = left + length * ((level + 1) / 2 if self.signed else level)
            if x - (half := text_width(label, 12) / 2) > end + 3:
                canvas.line((x, 11), (x, 15), stroke=QUIET)
                canvas.text(x, 24, label, QUIET, size=12, anchor="middle")
                end = x + half
        if left + length + 22 + text_width(self.name, SMALL) <= width:
            canvas.text(left + length + 22, 6, self.name, QUIET, size=SMALL)
            return canvas
        for line in wrapped(self.name, width, SMALL):
            canvas.text(0, canvas.height + 9, line, QUIET, size=SMALL)
            canvas.height += 18
        return canvas


def signed_scale(name: str, values: Array, percent: bool = False) -> Scale:
    return Scale(name, float(np.abs(values).max()) or 1.0, signed=True, percent=percent)


def typical_size(values: Array) -> float:
    """The end of a scale for activations. A few are huge, and would leave the others blank."""
    return float(np.quantile(np.abs(values), 0.97)) or float(np.abs(values).max()) or 1.0


def typical_scale(values: Array) -> Scale:
    return Scale("value; the largest 3% are off the scale", typical_size(values), signed=True)


def shaded(levels: Array, width: float, height: float, *, as_pixels: bool = False) -> Canvas:
    """A matrix of levels, from -1 to 1, that fills this rectangle."""
    canvas, steps = Canvas(height), np.rint(levels * _STEPS).astype(int)
    if as_pixels:
        picture = base64.b64encode(_png(_reduced(steps, int(height), int(width)))).decode()
        canvas.add(
            "image",
            width=width,
            height=height,
            preserveAspectRatio="none",
            style="image-rendering: pixelated",
            href=f"data:image/png;base64,{picture}",
        )
        return canvas
    cells = Canvas()  # each is 1 × 1, and those of one shade make one path
    for step in np.unique(steps[steps != 0]).tolist():
        path = "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(steps == step).tolist())
        colour = POSITIVE if step > 0 else NEGATIVE
        cells.add("path", d=path, fill=colour, fill_opacity=abs(step) / _STEPS)
    stretch = f"scale({width / steps.shape[1]:.4f} {height / len(steps):.4f})"
    canvas.add("g", cells.markup(), transform=stretch, shape_rendering="crispEdges")
    return canvas


def _reduced(steps: Array, *most: int) -> Array:
    """No more cells than pixels. The strongest of each run stands for it, so thin lines stay."""
    for axis, pixels in enumerate(most):
        if steps.shape[axis] > pixels > 0:
            starts = np.arange(pixels) * steps.shape[axis] // pixels
            high, low = (f.reduceat(steps, starts, axis) for f in (np.maximum, np.minimum))
            steps = np.where(high >= -low, high, low)
    return steps


def _png(steps: Array) -> bytes:
    """With a palette that has one entry for each step."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        checksum = struct.pack(">I", zlib.crc32(kind + body))
        return struct.pack(">I", len(body)) + kind + body + checksum

    palette = NEGATIVE.light[1:] * _STEPS + POSITIVE.light[1:] * (_STEPS + 1)
    opacities = bytes(255 * abs(step) // _STEPS for step in range(-_STEPS, _STEPS + 1))
    rows = np.pad(steps + _STEPS, ((0, 0), (1, 0))).astype(np.uint8)  # a 0 first: "not filtered"
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", steps.shape[1], len(steps), 8, 3, 0, 0, 0))
        + chunk(b"PLTE", bytes.fromhex(palette))
        + chunk(b"tRNS", opacities)
        + chunk(b"IDAT", zlib.compress(rows.tobytes()))
        + chunk(b"IEND", b"")
    )
