"""What sections 1 to 3 of docs/experiments.md claim of GPT-2."""

import numpy as np
import pytest
from lesson import Lesson


@pytest.fixture
def lesson(gpt):
    return Lesson(gpt)


def shares(found):
    """By head, the largest first."""
    heads = [part for part in found["components"] if part["kind"] == "head"]
    return {x["name"]: x["contribution"] for x in sorted(heads, key=lambda x: -x["contribution"])}


def test_the_name_movers_and_their_backups(lesson):
    (whole,) = lesson.section(1).run("inspect why")
    ranked = list(before := shares(whole))
    lesson.says(f"{whole['logit_difference']:.2f}", *ranked[:3], *ranked[:-3:-1])

    unsteered, unmoved = lesson.section(3).run("inspect why")
    assert unsteered["unedited"] == pytest.approx(whole["logit_difference"], abs=1e-3)
    after = shares(unmoved)
    backup = max(after.keys() - {"10.7", "11.10"}, key=lambda head: after[head] - before[head])
    lesson.says(*(f"{x['logit_difference']:.2f}" for x in (whole, unsteered, unmoved)), backup)
    assert before["10.7"] < -1 and after["10.7"] > -0.1


def test_the_heads_that_inhibit_the_subject(lesson):
    effects = np.array(lesson.section(1).run("inspect patch")[0]["effects"])
    best = ["{}.{}".format(*divmod(cell, 12)) for cell in (-effects).argsort(axis=None)[:4]]
    assert set(best) == {"7.3", "7.9", "8.6", "8.10"}  # Wang et al., arXiv 2211.00593
    lesson.says(*best)


def test_the_circuit(lesson):
    (found,) = lesson.section(2).run("-m gpt2")
    gap, figures = found["clean"] - found["corrupt"], [f"{found['total_edges'] / 1000:.3f}"]
    for size in found["sizes"]:
        figures += [size["edges"], f"{(size['circuit'] - found['corrupt']) / gap:.0%}"]

    def strongest_into(name):
        return next(edge["from"] for edge in found["edges"] if edge["to"] == name)

    lesson.says(*figures, *map(strongest_into, ("logits", "9.9.q", "8.6.v")))
