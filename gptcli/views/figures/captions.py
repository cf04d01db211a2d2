"""Parts of captions that several figures share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gptcli.result import Origin, Result
from gptcli.views.escaping import token_text

_NAMED_WORDS = 6


def joint_origin(results: Iterable[Result]) -> Origin:
    """Of several models that one command ran in the same way."""
    origins = [result.origin for result in results]
    return replace(
        origins[0],
        model=", ".join(origin.model for origin in origins),
        notes=list(dict.fromkeys(note for origin in origins for note in origin.notes)),
    )


def fragments(pieces: Mapping[str, list[str]]) -> list[str]:
    if not pieces:
        return []
    listed = [
        f"{word} = {' + '.join(map(token_text, parts[:8]))}" for word, parts in pieces.items()
    ]
    more = f", and {len(listed) - _NAMED_WORDS} more" if len(listed) > _NAMED_WORDS else ""
    return [
        f"words of several tokens taken as their mean: {', '.join(listed[:_NAMED_WORDS])}{more}"
    ]


def some_of(shown: int, count: int, noun: str, which: str = "first") -> str:
    """Nothing is left out silently."""
    return f"These are the {which} {shown:,} of {count:,} {noun}. " if shown < count else ""


def whole_percent(share: float) -> str:
    return f"{round(100 * share)}%"
