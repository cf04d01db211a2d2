"""Writes the data for docs/experiments.md. Run it from the repository's root."""

import itertools
import random
import string
from pathlib import Path

HERE = Path(__file__).parent
MODULUS = 47


def write(name: str, lines: list[str]) -> None:
    (HERE / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def addition(draw: random.Random) -> None:
    """Every sum modulo 47. a + b and b + a share a file, or one would give the other away."""
    pairs = list(itertools.combinations_with_replacement(range(MODULUS), 2))
    draw.shuffle(pairs)
    cut = len(pairs) // 2
    for name, part in (("addition.txt", pairs[:cut]), ("addition-test.txt", pairs[cut:])):
        both_ways = sorted({*part, *((b, a) for a, b in part)})
        write(name, [f"{a} + {b} = {(a + b) % MODULUS}" for a, b in both_ways])


def sorting(draw: random.Random) -> None:
    """Two thousand of the million lists of six digits."""
    lists = [f"{number:06}" for number in draw.sample(range(10**6), 2000)]
    write("sorting.txt", [f"{' '.join(x)} = {' '.join(sorted(x))}" for x in lists])


def repeats(draw: random.Random) -> None:
    """Random letters, and the same again. The lengths vary, so no fixed distance can copy them."""
    runs = ("".join(draw.sample(string.ascii_lowercase, draw.randint(6, 24))) for _ in range(3000))
    write("repeats.txt", [2 * run for run in runs])


def senses(draw: random.Random) -> None:
    """Model-labelled: whether "pesca" is fishing or a peach. Every text ends in that word."""
    who = [
        "anna",
        "marco",
        "giulia",
        "paolo",
        "sara",
        "pietro",
        "maria",
        "carlo",
        "il nonno",
        "la donna",
    ]
    when = ["", "oggi ", "domenica ", "sabato ", "la sera ", "ogni giorno "]
    verbs = {
        "fishing": ["va a", "torna dalla", "ama la", "va al lago a", "compra una canna da"],
        "peach": ["mangia una", "compra una", "taglia la", "va al mercato per una", "mangia la"],
    }
    rows = [
        f"{time}{person} {verb} pesca,{label}"
        for label, own in verbs.items()
        for time, person, verb in draw.sample(list(itertools.product(when, who, own)), 60)
    ]
    draw.shuffle(rows)
    write("pesca.csv", ["text,label", *rows])


if __name__ == "__main__":
    for make in (addition, sorting, repeats, senses):
        make(random.Random(0))
