"""Write the pairs of docs/experiments.md: names.jsonl for GPT-2, and nomi.jsonl for the demo.

They are SYNTHETIC, from model-written templates. Two people are named, one of them gives
something, and the other should get it. In the corrupt text, the other one gives.
"""

import json
import random
from pathlib import Path

ENGLISH = {
    "templates": [
        "When {first} and {second} got to the {place}, {giver} passed the {thing} to",
        "While {first} and {second} were waiting at the {place}, {giver} gave a {thing} to",
        "Yesterday {first} and {second} met at the {place}, and {giver} handed the {thing} to",
    ],
    "names": "Anna David Emma Frank Grace Henry Julia Kevin Laura Martin Nancy Oscar",
    "places": "airport beach library market museum theater",
    "things": "book camera key letter map ticket",
}
ITALIAN = {
    "templates": [
        "quando {first} e {second} arrivano al {place}, {giver} dà la {thing} a",
        "{first} e {second} arrivano al {place}. {giver} mostra la {thing} a",
    ],
    "names": "anna marco giulia paolo sara pietro maria carlo",
    "places": "mercato parco museo negozio",
    "things": "borsa chiave lettera palla",
}


def pairs(count, templates, names, places, things):
    choice = random.Random(0)
    for _ in range(count):
        template, two = choice.choice(templates), choice.sample(names.split(), 2)
        words = {"place": choice.choice(places.split()), "thing": choice.choice(things.split())}
        words |= {"first": two[0], "second": two[1]}
        giver, receiver = choice.sample(two, 2)
        clean, corrupt = (template.format(giver=name, **words) for name in (giver, receiver))
        yield {"clean": clean, "corrupt": corrupt, "target": receiver, "versus": giver}


def files():
    for name, language in (("names", ENGLISH), ("nomi", ITALIAN)):
        lines = (json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs(40, **language))
        yield Path(__file__).with_name(f"{name}.jsonl"), "".join(lines)


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text, encoding="utf-8", newline="\n")
