"""Write corpus.txt, a synthetic Italian corpus, from grammar.yaml (which explains the notation)."""

import random
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import yaml

SEED = 1
TARGET_BYTES = 420_000
STEP_PROBABILITY = 0.65
MAX_SENTENCES = 4

RULE = re.compile(r"<(\w+)>")
CHOICE = re.compile(r"\[([^\[\]]*)\]")
NOUN = re.compile(r"\{([a-z_]+)(\d?)(?::([^{}]+))?\}")
ARTICLE = re.compile(r"(il |lo |la |l'|)(.+)")
CONTRACTED = {"a": "a", "di": "de", "da": "da", "in": "ne", "su": "su"}


@dataclass(frozen=True)
class Grammar:
    nouns: dict[str, list[str]]
    rules: dict[str, list[str]]
    weights: dict[str, int]
    topics: dict[str, list[list[str]]]


def inflect(noun: str, form: str | None) -> str:
    """Put a noun, listed with its definite article, in the form a template asks for."""
    if form is None:
        return noun
    parts: tuple[str, str] = ARTICLE.findall(noun)[0]
    article, word = parts
    feminine = article == "la " or (article in ("l'", "") and word.endswith("a"))
    if "/" in form:
        return form.split("/")[1 if feminine else 0]
    if form == "un":
        indefinite = {
            "il ": "un ",
            "lo ": "uno ",
            "la ": "una ",
            "l'": "un'" if feminine else "un ",
        }
        return indefinite[article] + word
    if not article:
        return f"{form} {word}"
    return CONTRACTED[form] + ("l " if article == "il " else "l" + article) + word


def paragraph(grammar: Grammar, topic: str, rng: random.Random) -> str:
    """Draw one line: the first step of a topic and some later ones, all with the same nouns."""
    bound: dict[str, str] = {}

    def noun(match: re.Match[str]) -> str:
        group, index, form = match.groups()
        key = group + index
        if key not in bound:
            bound[key] = rng.choice([n for n in grammar.nouns[group] if n not in bound.values()])
        return inflect(bound[key], form)

    def sentence(templates: list[str]) -> str:
        text = rng.choice(templates)
        while RULE.search(text):
            text = RULE.sub(lambda match: rng.choice(grammar.rules[match[1]]), text)
        while CHOICE.search(text):
            text = CHOICE.sub(lambda match: rng.choice(match[1].split("|")), text)
        text = " ".join(NOUN.sub(noun, text).split())
        return text if text.endswith("?") else text + "."

    first, *rest = grammar.topics[topic]
    line = sentence(first)
    for step in rest:
        if rng.random() < STEP_PROBABILITY:
            longer = f"{line} {sentence(step)}"
            if longer.count(".") + longer.count("?") <= MAX_SENTENCES:
                line = longer
    return unicodedata.normalize("NFC", line)


def main() -> None:
    here = Path(__file__).parent
    grammar = Grammar(**yaml.safe_load((here / "grammar.yaml").read_text(encoding="utf-8")))
    topics, weights = list(grammar.weights), list(grammar.weights.values())
    rng = random.Random(SEED)
    corpus = bytearray()
    # Lines are independent draws, so any slice of the file is a fair validation set.
    while len(corpus) < TARGET_BYTES:
        corpus += f"{paragraph(grammar, rng.choices(topics, weights)[0], rng)}\n".encode()
    (here / "corpus.txt").write_bytes(corpus)


if __name__ == "__main__":
    main()
