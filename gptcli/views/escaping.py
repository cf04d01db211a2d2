"""Keeping users' and models' text as text: nothing in it may move the cursor or run."""

import re
import unicodedata

# Control codes, marks that reorder or break a line, and code points that XML forbids.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_IN_PROSE = re.compile(f"[{_UNSAFE}]")
_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")
_INVISIBLE = ("Cf", "Zs", "Cn", "Co")
_RIGHT_TO_LEFT = ("R", "AL")


class Token(str):
    """A token's label in a table. Views show its spaces; CSV keeps them as they are."""


def prose(text: str) -> str:
    """Running text. Line ends and tabs stay; other control codes are spelled out."""
    return _IN_PROSE.sub(_spelled, text)


def visible(text: str) -> str:
    """Text that must stay on one line."""
    return _IN_LINE.sub(_spelled, text)


def token_text(label: str) -> str:
    """A token with everything in it made visible: ␣ for a space, ↵ for a line end."""
    shown = visible(label.replace(" ", "␣").replace("\n", "↵").replace("\t", "⇥"))
    if shown.isascii():
        return shown or "∅"
    shown = "".join(ascii(c)[1:-1] if unicodedata.category(c) in _INVISIBLE else c for c in shown)
    return "◌" + shown if unicodedata.category(shown[0]).startswith("M") else shown


def in_place(text: str) -> str:
    """A mark after right-to-left text stops a terminal from reordering the cells beside it."""
    if text.isascii() or not any(unicodedata.bidirectional(c) in _RIGHT_TO_LEFT for c in text):
        return text
    return text + "\u200e"


def spreadsheet_cell(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless a quote comes first."""
    if isinstance(cell, str) and cell.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + cell
    return cell


def _spelled(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]
