"""Which tokens a user means by a word. The same letters are other tokens after a space."""

from collections.abc import Iterable

from gptcli.errors import GptError, UsageError, note
from gptcli.text.tokenizer import Tokenizer


def in_a_sentence(tokenizer: Tokenizer, word: str) -> str:
    """A word as it stands inside a sentence: after a space, if the vocabulary joins the two."""
    if not tokenizer.byte_level or word[:1].isspace():
        return word
    first = tokenizer.labels(tokenizer.encode_bare([f" {word}"])[0][:1])
    return word if first == [" "] else f" {word}"


def word_ids(tokenizer: Tokenizer, word: str) -> list[int]:
    if not word or not (ids := tokenizer.encode_bare([in_a_sentence(tokenizer, word)])[0]):
        raise UsageError(f"{word!r} has no tokens. Give a word.")
    return ids


def known_words(tokenizer: Tokenizer, words: Iterable[str]) -> dict[str, list[int]]:
    """`word_ids` for those words that the vocabulary can spell. The rest are counted."""
    spelled = {word: _ids_if_known(tokenizer, word) for word in words}
    if unknown := sum(not ids for ids in spelled.values()):
        note(f"{unknown:,} of the words are not in this model's vocabulary, and are left out.")
    return {word: ids for word, ids in spelled.items() if ids}


def whole_form(tokenizer: Tokenizer, word: str) -> str:
    """The word; or, if it takes several tokens, the word in a case in which it takes one."""
    forms = dict.fromkeys([word, word.lower(), word.capitalize(), word.upper()])
    return next((form for form in forms if len(_ids_if_known(tokenizer, form)) == 1), word)


def table_ids(tokenizer: Tokenizer, word: str) -> list[int]:
    """For a look at the embedding table, where a word's fragments say little about it."""
    if (whole := whole_form(tokenizer, word)) != word:
        note(f"This model has {whole!r} as one token, but not {word!r}, so that stands for it.")
    return word_ids(tokenizer, whole)


def continuations(tokenizer: Tokenizer, text: str, target: str) -> list[list[int]]:
    """The ways in which a target could follow a text: at once, or after a space."""
    if target in tokenizer.specials:
        return [[tokenizer.specials[target]]]
    if not (alone := tokenizer.encode_bare([target])[0]):
        raise UsageError(f"{target!r} is not a token.")
    ways = [_ids_after(tokenizer, text, target) or alone]
    if not (target[0].isspace() or text.endswith(" ")):
        spaced = _ids_after(tokenizer, text, f" {target}")
        # A space that is a token of its own says little about the target.
        needs_space = text[-1:].isalpha() and target[0].isalnum()
        if spaced and (needs_space or not tokenizer.labels(spaced)[0].isspace()):
            ways.append(spaced)
    return ways


def _ids_after(tokenizer: Tokenizer, text: str, more: str) -> list[int]:
    """Encoded alone, it might be given a space in front. Empty if it always joins the text."""
    for start in (text[-200:], "\n"):
        before, both = (
            tokenizer.backend.encode(each, add_special_tokens=False).ids
            for each in (start, start + more)
        )
        if both[: len(before)] == before:
            return list(both[len(before) :])
    return []


def _ids_if_known(tokenizer: Tokenizer, word: str) -> list[int]:
    try:
        return word_ids(tokenizer, word)
    except GptError:
        return []
