"""Write the pairs of docs/experiments.md. They are SYNTHETIC, from model-written templates."""

import json
import random
from pathlib import Path

COUNT = 24
GIVING = (
    "When {first} and {second} got to the {place}, {giver} passed the {thing} to",
    "While {first} and {second} were waiting at the {place}, {giver} gave a {thing} to",
    "Yesterday {first} and {second} met at the {place}, and {giver} handed the {thing} to",
)
NAMES = ("Anna", "David", "Emma", "Frank", "Grace", "Henry", "Julia", "Kevin", "Laura", "Martin")
PLACES = ("airport", "beach", "library", "market", "museum", "theater")
THINGS = ("book", "camera", "key", "letter", "map", "ticket")
DAYS = ("ieri", "oggi", "stamattina", "domenica", "sabato", "ieri sera")
GOING = {"andata": ("anna", "giulia", "sara", "maria"), "andato": ("marco", "paolo", "carlo")}


def names(choice):
    """For GPT-2. One of two people gives something, and the other should get it."""
    template, two = choice.choice(GIVING), choice.sample(NAMES, 2)
    words = {"place": choice.choice(PLACES), "thing": choice.choice(THINGS)}
    words |= {"first": two[0], "second": two[1]}
    giver, receiver = choice.sample(two, 2)
    clean, corrupt = (template.format(giver=name, **words) for name in (giver, receiver))
    return {"clean": clean, "corrupt": corrupt, "target": receiver, "versus": giver}


def accordo(choice):
    """For the demo. An Italian participle agrees with its subject."""
    day, (target, versus) = choice.choice(DAYS), choice.sample(list(GOING), 2)
    clean, corrupt = (f"{day} {choice.choice(GOING[verb])} è" for verb in (target, versus))
    return {"clean": clean, "corrupt": corrupt, "target": target, "versus": versus}


def files():
    for task in (names, accordo):
        choice = random.Random(0)
        lines = (json.dumps(task(choice), ensure_ascii=False) + "\n" for _ in range(COUNT))
        yield Path(__file__).with_name(f"{task.__name__}.jsonl"), "".join(lines)


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text, encoding="utf-8", newline="\n")
