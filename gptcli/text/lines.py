"""A stream of text as lines that know where they came from."""

from collections.abc import Iterable, Iterator

from gptcli.errors import GptError

MOST_CHARACTERS = 10_000_000  # of a text, a line or a record that is held whole


class Line(str):
    """Text with its place, so that an error about it can name the place."""

    __slots__ = ("number", "source")
    source: str
    number: int


def bad_line(source: str, number: int, problem: str) -> GptError:
    return GptError(f"{source}, line {number:,}: {problem}.")


def excerpt(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def described(text: str) -> str:
    """How an error names a text: by its first words, and by its place if it has one."""
    where = f" ({text.source}, line {text.number:,})" if isinstance(text, Line) else ""
    return f"{excerpt(str(text), 24)!r}{where}"


def whole_lines(chunks: Iterable[str], source: str) -> Iterator[tuple[int, list[str]]]:
    """The lines that each chunk completes, without their ends, after the number of the first."""
    unfinished: list[str] = []
    number, length = 1, 0
    for chunk in chunks:
        first, *others = chunk.split("\n")
        unfinished.append(first)
        if (length := length + len(first)) > MOST_CHARACTERS:
            raise bad_line(source, number, f"a line's limit is {MOST_CHARACTERS:,} characters")
        if others:
            yield number, ["".join(unfinished), *others[:-1]]
            unfinished, length, number = [others[-1]], len(others[-1]), number + len(others)
    if length:
        yield number, ["".join(unfinished)]


def line_groups(chunks: Iterable[str], source: str) -> Iterator[list[str]]:
    """The non-blank lines of each chunk, without spaces at their ends."""
    for first, lines in whole_lines(chunks, source):
        group: list[str] = []
        for number, text in enumerate(map(str.rstrip, lines), first):
            if text:
                group.append(line := Line(text))
                line.source, line.number = source, number
        if group:
            yield group


def blocks(chunks: Iterable[str]) -> Iterator[str]:
    """The same text, cut only after a line end; within a very long line, after a space."""
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        end = text.rfind("\n") + 1
        if len(text) - end > 2**16:
            end = text.rfind(" ", len(text) - 2**16) + 1 or len(text)
        if end:
            yield text[:end]
        rest = text[end:]
    if rest:
        yield rest
