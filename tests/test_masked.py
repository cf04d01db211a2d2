"""Encoders: masked words, and pairs of sentences. parity/test_encoders.py has real models."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from helpers import SHAPES, random_model, small_text, uncoloured
from tokenizers.processors import TemplateProcessing

import gptcli
from gptcli.checkpoint.saving import write_model
from gptcli.model.transformer import forward, unembed
from gptcli.text.learning import learn_bpe

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")

TEXT, TWO = "il gatto [MASK] il topo", "il [MASK] mangia il <mask>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = learn_bpe([small_text()], 290)
    tokenizer.backend.add_special_tokens(marks := ["[CLS]", "[SEP]", "<mask>"])
    tokenizer.backend.post_processor = TemplateProcessing(
        "[CLS] $A [SEP]",
        "[CLS] $A [SEP] $B:1 [SEP]:1",
        [(mark, tokenizer.backend.token_to_id(mark)) for mark in marks],
    )
    config = replace(SHAPES["bert"], mlm_head=True, tied=True)
    write_model(path := tmp_path_factory.mktemp("encoder"), random_model(config), tokenizer, [0])
    return path


@pytest.fixture(scope="module")
def model(folder):
    return gptcli.load(folder)


def logits_of(model, ids):
    transformer = model._checkpoint.transformer
    return unembed(transformer, forward(transformer, np.array([ids]))[0])


def test_each_mask_has_its_table(gpt, folder, model):
    one, two = model.next([TEXT + " [SEP]", TWO])
    assert one.tokens.labels.count("[SEP]") == 1 and len(one.masks) == 1  # the user's stays text
    assert one.tokens.ids == model.next("il gatto <mask> il topo [SEP]").tokens.ids
    for found in (one, two):
        logits = logits_of(model, found.tokens.ids)
        for gap in found.masks:
            assert found.tokens.labels[gap.position] == "<mask>"
            assert gap.candidates[0].logit == pytest.approx(logits[gap.position, :293].max(), 1e-4)
    command, positions = ["inspect", "next", TWO, "-m", folder], [m.position for m in two.masks]
    data = gpt(*command, "--json").json
    assert [mask["position"] for mask in data["masks"]] == positions
    assert data["candidates"] == data["masks"][0]["candidates"] != data["masks"][1]["candidates"]
    assert [int(row.split()[-1]) for row in gpt(*command, "--top", 1).out.splitlines()] == positions
    assert "mask 2 of 2" in uncoloured(gpt(*command, columns=80).out)
    two.save("two.svg")
    assert "mask 2 of 2" in Path("two.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("view", [["next"], ["lens"], ["why", "--target", "a"]])
def test_a_text_without_a_mask_is_told_how_to_write_one(gpt, folder, view):
    gpt("inspect", *view, "il gatto", "-m", folder).refused(2, "[MASK] or <mask>")
    gpt("inspect", *view, TEXT * 40, "-m", folder).refused(1, "200 tokens")


def test_the_lens_ends_at_the_prediction(model):
    first, second = model.next(TWO).masks
    with pytest.warns(UserWarning, match=f"positions {first.position}, {second.position}"):
        lenses = model.lens(TWO), model.lens(TWO, position=second.position)
    for lens, gap in zip(lenses, (first, second), strict=True):
        last, best = lens.layers[-1].candidates[0], gap.candidates[0]
        assert (last.id, last.probability) == (best.id, pytest.approx(best.probability, 1e-4))


@pytest.mark.parametrize("edits", [{}, {"steer": "re - il", "ablate": "0.1"}])
@pytest.mark.parametrize("versus", [None, 9])
def test_the_parts_sum_to_the_masked_words_logit(folder, edits, versus):
    model = gptcli.load(folder, **edits)
    why = model.why(TWO, 7, versus)
    logits = logits_of(model, [token.id for token in why.tokens])[why.mask]
    expected = logits[7] - (logits[versus] if versus else 0)
    parts = {part.name: part.contribution for part in why.components}
    assert [why.logit_difference, sum(parts.values())] == pytest.approx([expected] * 2, abs=1e-4)
    assert (parts["0.1"] == 0) == ("steering" in parts) == bool(edits)
    assert [at for at, token in enumerate(why.tokens) if token.attribution is None] == [why.mask]


def test_words_after_the_mask_have_shares(model):
    assert abs(model.why(TEXT, 7).tokens[-2].attribution) > 1e-3
    assert model.why(TEXT, 7, 9, method="integrated-gradients").completeness.holds


def test_a_pair(gpt, folder, model):
    paired = model.attend("il gatto", pair="dorme [SEP]")
    assert "".join(paired.tokens) == "[CLS]il gatto[SEP]dorme [SEP][SEP]"
    assert np.abs(paired.attention - model.attend(paired.ids).attention).max() > 0.01  # the types
    row = model.explain("il gatto", position=2, pair="dorme [SEP]", head="1.0").weights
    assert row == pytest.approx(paired.attention[1, 0, 2], abs=1e-5)
    command = ["attend", "il gatto", "--pair", "dorme", "-m", folder]
    words = gpt(*command, "--words", "--json").json
    assert words["tokens"] == ["[CLS]", "il", "gatto", "[SEP]", "dorme", "[SEP]"]
    best = gpt(*command, "--from", "dorme", "--to", "gatto", "--json").json["heads"][0]
    assert best["weight"] == pytest.approx(np.array(words["attention"])[..., 4, 2].max(), abs=1e-5)
    gpt(*command[:-1], "demo").refused(2, "encoders")
    gpt("attend", "a " * 70, "--pair", "e " * 150, "-m", folder).refused(1, "200 tokens")


@pytest.mark.parametrize(("first", "second"), [("il re ", " va"), ("il re", " "), (" ", "va")])
def test_no_word_reaches_across_a_pair(model, first, second):
    words = model.attend(first, pair=second, words=True)
    assert [*chain(*words.ids)] == model.attend(first, pair=second).ids
    assert " ".join(words.tokens).split() == f"[CLS] {first} [SEP] {second} [SEP]".split()
