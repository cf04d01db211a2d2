"""The commands of the help and the tour, typed into a shell, and the tour's own training run."""

import numpy as np
import pytest

import gptcli
from docs import Tour, commands, help_examples, needs_download, probabilities, type_in


def test_the_examples_in_the_help_run(monkeypatch):
    monkeypatch.setenv("GPT_MODEL", "demo")
    type_in(line for line in help_examples() if not needs_download(line) and "--time" not in line)


def test_the_tour_runs():
    type_in(line for line in commands("docs/tour.md") if not needs_download(line))


def test_without_positions_only_the_last_word_has_a_place(gpt):
    tour = Tour(gpt)
    tour.section(7).run("gpt train")
    dog_e, man_e, dog, man = map(probabilities, tour.run("next -m orderless"))
    assert dog_e == pytest.approx(man_e, abs=1e-5)
    assert max(abs(dog[token] - man.get(token, 0)) for token in dog) > 0.1
    ordered = gptcli.load("demo").next(["il cane morde l'uomo e", "l'uomo morde il cane e"])
    assert abs(np.diff([each.candidates[0].probability for each in ordered])) > 0.02
