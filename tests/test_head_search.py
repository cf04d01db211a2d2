"""`attend --from --to`, against the matrices that `attend` gives."""

import numpy as np
import pytest
from helpers import SHAPES, saved_model, small_text, texts, uncoloured
from hypothesis import given, strategies
from rich.cells import cell_len

import gptcli

TEXT = "Zanzibar e il re, poi zanzibar e il kiwi del Re"


def weights(found):
    return [each.weight for each in sorted(found.heads, key=lambda h: (h.layer, h.head))]


@pytest.mark.parametrize("before", ["", small_text(120) + " "])
@pytest.mark.parametrize("shape", ["gpt2", "llama3", "bert"])
def test_words_of_several_tokens_that_repeat(shape, before):
    model = gptcli.load(str(saved_model("m", SHAPES[shape])))
    found = model.find_heads(before + TEXT, from_="kiwi", to="zanzibar")
    assert len(found.query.positions) > 1
    pattern = model.attend(before + TEXT).attention[:, :, found.query.positions].mean(axis=2)
    for each in found.heads:
        row = pattern[each.layer, each.head]
        assert each.by_key == pytest.approx([row[k.positions].sum() for k in found.keys], abs=1e-5)
    spelled = ["".join(found.tokens[at] for at in k.positions) for k in [found.query, *found.keys]]
    assert [word.strip() for word in spelled] == ["kiwi", "Zanzibar", "zanzibar"]
    assert [each.weight for each in found.heads] == sorted(weights(found), reverse=True)


def test_which_occurrences_count():
    model, text = gptcli.load("demo"), "il re vede il cane e il gatto"

    def places(**words):
        found = model.find_heads(text, **words)
        return found.query.positions, [key.positions for key in found.keys], found.even

    assert places(to="il") == ([7], [[0], [3], [6]], pytest.approx(3 / 8))
    assert places(from_="cane", to="il") == ([4], [[0], [3]], pytest.approx(2 / 5))
    assert places(from_="il", to="il")[:2] == ([6], [[0], [3]])
    assert places(from_="il@3", to="il@0")[:2] == ([3], [[0]])
    assert places(from_="re", to="re")[:2] == ([1], [[1]])
    assert places(from_="il gatto", to="il cane")[:2] == ([6, 7], [[3, 4]])
    assert model.find_heads("scrivi a re@2 oggi", to="re@2").keys[0].word == "re@2"


def test_the_pipe_the_json_and_the_call_agree(gpt):
    command = ["attend", "sono andato a pesca", "-m", "demo", "--from", "pesca", "--to", "andato"]
    found = gptcli.load("demo").find_heads("sono andato a pesca", from_="pesca", to="andato")
    expected = [(each.layer, each.head, each.weight) for each in found.heads]
    rows = np.loadtxt(gpt(*command).out.splitlines())
    assert rows == pytest.approx(np.array(expected), abs=1e-5)
    assert [
        (h["layer"], h["head"], h["weight"]) for h in gpt(*command, "--json").json["heads"]
    ] == (expected)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--from", "il@0", "--to", "gatto"], "only backwards"),
        (["--to", "cane"], "'cane' is not in"),
        (["--to", "il@1"], "but at 0, 3"),
        (["--to", ""], "is not in"),
        (["--from", "gatto"], "needs --to"),
        (["--to", "gatto", "--layer", 1], "drop --layer"),
    ],
)
def test_refusals(gpt, flags, cause):
    gpt("attend", "il gatto mangia il topo", "-m", "demo", *flags).refused(2, cause)


@given(text=texts, width=strategies.integers(20, 160))
def test_any_text_at_any_width(gpt, text, width):
    done = gpt("attend", "-m", "demo", "--to", "re", "--", f"re e re {text}", columns=width)
    assert done.status == 0, done.err
    drawing = uncoloured(done.out)
    assert "\x1b" not in drawing and max(map(cell_len, drawing.split("\n"))) <= width
