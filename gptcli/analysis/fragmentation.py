"""How finely do different tokenizers cut the same text?"""

from collections.abc import Mapping
from dataclasses import dataclass

from gptcli.result import Result
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import Tokens


@dataclass(frozen=True)
class Cutting:
    model: str
    tokens: Tokens
    words: list[tuple[str, list[str]]]  # the same words for every tokenizer, with their tokens

    @property
    def tokens_per_word(self) -> float:
        """Over real words: marks, and tokens that the tokenizer adds, do not count."""
        sizes = [len(pieces) for word, pieces in self.words if word[:1].isalnum()]
        return sum(sizes) / max(len(sizes), 1)

    @property
    def bytes_per_token(self) -> float:
        return len(self.tokens.text.encode()) / max(len(self.tokens), 1)

    def most_fragmented(self, count: int = 5) -> list[tuple[str, list[str]]]:
        trimmed = {word: [p for p in pieces if p.strip()] for word, pieces in self.words}
        broken = [item for item in trimmed.items() if len(item[1]) > 1]
        return sorted(broken, key=lambda item: -len(item[1]))[:count]


@dataclass(frozen=True)
class Cuttings(Result):
    models: list[Cutting]


def cut(tokenizers: Mapping[str, Tokenizer], text: str) -> Cuttings:
    cuttings = []
    for name, tokenizer in tokenizers.items():
        tokens = tokenizer.split(text)
        words = [word for word in tokens.words() if word.start is not None]
        cuttings.append(
            Cutting(
                name, tokens, [(w.text, [tokens.labels[p] for p in w.positions]) for w in words]
            )
        )
    return Cuttings(cuttings)
