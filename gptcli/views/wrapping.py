"""Breaking streamed text at words. A terminal would break it in the middle of one."""

import re

from rich.cells import cell_len

# A script without spaces may break after any character. A no-break space belongs to its word.
_WIDE, _SPACE = r"\u2e80-\u9fff\uff00-\uffef", r" \t"
_PART = re.compile(rf"\n|[{_SPACE}]+|[{_WIDE}]|[^\n{_SPACE}{_WIDE}]+")


class Wrapper:
    """Text goes in by pieces, and comes out when it is known where its last word ends.

    A word longer than a line is left for the terminal to fold, so that a link stays whole.
    """

    def __init__(self, width: int) -> None:
        self._width, self._column, self._gap, self._word = max(width, 2), 0, "", ""
        self._is_in_long_word = False

    def add(self, text: str) -> str:
        parts = _PART.findall(self._word + text)
        is_open = bool(parts and parts[-1].strip(" \t\n"))
        self._word = parts.pop() if is_open else ""
        placed = "".join(map(self._placed, parts))
        if cell_len(self._word) >= self._width:
            placed += self.finish()
            self._is_in_long_word = True
        return placed

    def finish(self) -> str:
        word, self._word = self._word, ""
        return self._placed(word) if word else ""

    def _placed(self, part: str) -> str:
        may_break, self._is_in_long_word = self._column and not self._is_in_long_word, False
        if part == "\n":
            self._column, self._gap = 0, ""
            return part
        if part[0] in " \t":
            self._gap += part.expandtabs(4)
            return ""
        gap, self._gap = self._gap, ""
        if may_break and self._column + cell_len(gap + part) > self._width:
            gap, self._column = "\n", 0
        self._column = (self._column + cell_len(gap.strip("\n") + part) - 1) % self._width + 1
        return gap + part
