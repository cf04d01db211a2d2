"""Breaking streamed text at words. A terminal would break it in the middle of one."""

import re

from rich.cells import cell_len

# A script without spaces may break after any character.
_PART = re.compile(r"\n|[^\S\n]+|[\u2e80-\u9fff\uff00-\uffef]|[^\s\u2e80-\u9fff\uff00-\uffef]+")


class Wrapper:
    """Text goes in by pieces, and comes out when it is known where its last word ends."""

    def __init__(self, width: int) -> None:
        self._width, self._column, self._gap, self._word = max(width, 2), 0, "", ""

    def add(self, text: str) -> str:
        parts = _PART.findall(self._word + text)
        is_open = parts and not parts[-1].isspace() and cell_len(parts[-1]) < self._width
        self._word = parts.pop() if is_open else ""
        return "".join(map(self._placed, parts))

    def finish(self) -> str:
        word, self._word = self._word, ""
        return self._placed(word) if word else ""

    def _placed(self, part: str) -> str:
        if part == "\n":
            self._column, self._gap = 0, ""
            return part
        if part.isspace():
            self._gap += part.expandtabs(4)
            return ""
        gap, self._gap = self._gap, ""
        if self._column and self._column + cell_len(gap + part) > self._width:
            gap, self._column = "\n", 0
        self._column = (self._column + cell_len(gap.strip("\n") + part) - 1) % self._width + 1
        return gap + part
