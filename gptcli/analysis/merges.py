"""How does BPE build a word? Its merges, replayed one by one."""

from dataclasses import dataclass
from itertools import pairwise

from gptcli.errors import GptError, UsageError
from gptcli.result import Result
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import Tokens

MOST_CHARACTERS = 10_000


@dataclass(frozen=True)
class Merge:
    rank: int  # merges were learned in this order, commonest pair first
    left: str
    right: str
    pieces: list[str]  # the word after it


@dataclass(frozen=True)
class WordSteps:
    word: str
    start: list[str]
    merges: list[Merge]
    tokens: list[str]
    ids: list[int]


@dataclass(frozen=True)
class Merges(Result):
    tokens: Tokens
    words: list[WordSteps]


def merge_steps(tokenizer: Tokenizer, text: str) -> list[WordSteps]:
    """For each distinct word of the text."""
    backend, model = tokenizer.backend, tokenizer.specification["model"]
    if model["type"] != "BPE":
        raise GptError(
            f"This tokenizer is {model['type']}, not BPE, so it has no merges. Try -m gpt2."
        )
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"--steps takes at most {MOST_CHARACTERS:,} characters.")
    tokenizer.encode(text)  # names what the vocabulary lacks
    ranks = {tuple(pair): rank for rank, pair in enumerate(model["merges"])}
    plain = backend.normalizer.normalize_str(text) if backend.normalizer else text
    cut = backend.pre_tokenizer.pre_tokenize_str(plain) if backend.pre_tokenizer else [(plain, 0)]

    def readable(pieces: list[str]) -> list[str]:
        return [tokenizer.readable(piece) for piece in pieces]

    steps = []
    for word in dict.fromkeys(word for word, _ in cut):
        pieces, merges = list(word), []
        while known := [
            (ranks[pair], i) for i, pair in enumerate(pairwise(pieces)) if pair in ranks
        ]:
            rank, i = min(known)  # the earliest merge that applies, at its first place
            left, right = readable(pieces[i : i + 2])
            pieces[i : i + 2] = [pieces[i] + pieces[i + 1]]
            merges.append(Merge(rank, left, right, readable(pieces)))
        ids = [token.id for token in backend.model.tokenize(word)]
        steps.append(
            WordSteps(
                tokenizer.readable(word), readable(list(word)), merges, tokenizer.labels(ids), ids
            )
        )
    return steps
