"""The baseline of `embed --word`, against the same words embedded one at a time."""

from itertools import permutations

import numpy as np
import pytest
from helpers import SHAPES, saved_model, uncoloured

import gptcli

TEXTS = ["sono andato a pesca", "ho una pesca, matura!", "la Pesca o la pesca"]


@pytest.mark.parametrize(
    ("shape", "others"),
    [
        ("bert", [["sono", "andato", "a"], ["ho", "una", "matura"]]),
        ("gpt2", [["andato", "a"], ["una", "matura"]]),
    ],
)
@pytest.mark.parametrize("layer", [0, 1])
def test_it_is_the_mean_cosine_with_the_other_words(shape, others, layer):
    model = gptcli.load(str(saved_model("m", SHAPES[shape])))
    texts, others = [*TEXTS[:2], "pesca"], [*others, []]

    def direction(text, word):
        vector = model.embed(text, word=word, layer=layer)
        return vector / np.linalg.norm(vector)

    expected = [
        np.mean([direction(texts[a], "pesca") @ direction(texts[b], word) for word in others[b]])
        for a, b in permutations(range(3), 2)
        if others[b]
    ]
    found = model.compare(texts, word="pesca")
    assert found.baseline[layer + 1] == pytest.approx(np.mean(expected), abs=1e-4)


def test_it_is_in_each_form(gpt):
    command = ["embed", "-m", "demo", "--word", "pesca", *TEXTS[:2]]
    baseline = gpt(*command, "--json").json["baseline"]
    piped = [float(row.split("\t")[4]) for row in gpt(*command).out.splitlines()]
    assert piped == pytest.approx(baseline, abs=1e-5)
    assert all(f"{x:.3f}" in uncoloured(gpt(*command, columns=80).out) for x in baseline)
    many = [*command, *TEXTS, "--layer", 1]
    assert f"get {gpt(*many, '--json').json['baseline'][2]:.2f}" in gpt(*many, columns=80).out


def test_texts_with_no_other_word_have_none(gpt):
    command = ["embed", "-m", "demo", "--word", "pesca", "pesca", "Pesca, pesca!"]
    assert "baseline" not in gpt(*command, "--json").json
    assert "baseline" not in gpt(*command, columns=80).out
