"""How much room text takes. SVG does not wrap it, and the font is the reader's, so we estimate."""

import re
import unicodedata
from functools import cache

from gptcli.views.escaping import visible

FONT = "Arial, Helvetica, 'Liberation Sans', sans-serif"
SIZE, SMALL, LINE = 14, 13, 20  # pixels

# In ems, rounded up from the widths that those three fonts share.
_WIDTHS = {
    letter: width
    for letters, width in (
        ("ijl'|", 0.24),
        (" ft.,:;!I/\\[]·", 0.29),
        ('r()-`{}"“”‘’*', 0.36),
        ("cksvxyzJ^", 0.51),
        ("abdeghnopqu0123456789L_#$?–", 0.565),
        ("FTZ+<=>~×−", 0.62),
        ("ABEKPSVXY&", 0.68),
        ("CDGHNOQRUw␣", 0.78),
        ("mM%", 0.89),
    )
    for letter in letters
}
# A script without spaces may break after any character.
_WORD = re.compile(r"[^ \u2e80-\u9fff\uff00-\uffef]+ *|. *")


def text_width(text: str, size: float = SIZE, bold: bool = False) -> float:
    return sum(map(_ems, visible(text))) * size * (1.09 if bold else 1)


@cache
def _ems(letter: str) -> float:
    if (base := unicodedata.normalize("NFD", letter)[0]) in _WIDTHS:
        return _WIDTHS[base]
    category = unicodedata.category(letter)
    if category in ("Mn", "Me", "Cf"):
        return 0
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.3 if category == "So" else 1.02  # emoji are the widest
    if letter < "\u0800":  # Greek, Cyrillic, Hebrew, Arabic
        return 0.82 if letter.isupper() else 0.66
    return 1.02


def clipped(text: str, width: float, size: float = SIZE) -> str:
    """With … in place of the end that does not fit."""
    text = visible(text[:1000])
    if text_width(text, size) <= width + 0.01:
        return text
    return text[: _fitting(text, width - size, size, False)] + "…"


def wrapped(text: str, width: float, size: float = SIZE, bold: bool = False) -> list[str]:
    """Lines, broken between words where that is possible."""
    lines: list[str] = []
    for paragraph in text.split("\n"):
        lines.append("")
        for word in _WORD.findall(visible(paragraph)):
            if lines[-1] and text_width((lines[-1] + word).rstrip(), size, bold) > width + 0.01:
                lines.append("")
            while (count := max(_fitting(word, width, size, bold), 1)) < len(word.rstrip()):
                lines[-1:] = word[:count], ""
                word = word[count:]
            lines[-1] += word
    return [line.rstrip() for line in lines]


def _fitting(text: str, width: float, size: float, bold: bool) -> int:
    """How many of the first characters fit."""
    for count, letter in enumerate(text):
        if (width := width - text_width(letter, size, bold)) < -0.01:
            return count
    return len(text)
