"""Sliding windows, soft caps and biases by distance: in the model, and in the views."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import SHAPES, random_model, saved_model, uncoloured
from numpy.testing import assert_allclose

import gptcli
from gptcli.analysis.cost import cost
from gptcli.analysis.session import Session
from gptcli.checkpoint.loading import load_model
from gptcli.model.probabilities import softmax
from gptcli.model.transformer import forward

TEXT = "il gatto mangia il topo e il re dorme"
GEMMA = SHAPES["gemma2"]  # layer 0 sees 3 tokens, and layer 1 all of them


def drawn(gpt, *arguments):
    return " ".join(uncoloured(gpt(*arguments, "-m", "m", columns=140).out).split())


def test_a_token_reaches_only_as_far_as_the_windows_carry_it():
    model = random_model(replace(GEMMA, window_layers=(True,)))
    ids = np.arange(150)[None]
    changed = np.where(ids == 62, 7, ids)  # its reach crosses the edge of a tile
    differs = (forward(model, ids) != forward(model, changed)).any(axis=-1)[0]
    assert np.flatnonzero(differs).tolist() == [62, 63, 64, 65, 66]


@pytest.mark.parametrize("shape", ["gemma2", "mixed-layers", "mpnet"])
@pytest.mark.parametrize("layer", [0, 1])
def test_views_of_one_row_equal_the_models_own_pattern(gpt, shape, layer):
    model = gptcli.load(saved_model("m", SHAPES[shape]))
    pattern = model.activations(TEXT, "*.pattern")[f"blocks.{layer}.attn.pattern"]
    flags = [TEXT, "-m", "m", "--position", 7, "--json"]
    found = gpt("attend", *flags, "--head", f"{layer}.3").json
    assert found["masked"] == (pattern[3, 7] == 0).tolist()
    assert_allclose(found["weights"], pattern[3, 7], atol=1e-4)
    shown = softmax(np.where(found["masked"], -np.inf, found["scores"]))
    assert_allclose(shown, pattern[3, 7], atol=1e-4)

    stages = gpt("inspect", "trace", *flags, "--layer", layer).json["stages"]
    (row,) = (stage["values"] for stage in stages if stage["name"].endswith("pattern"))
    assert_allclose(row, pattern[0, 7, found["masked"].index(False) :][:8], atol=1e-4)

    snapshot, _ = Session(load_model("m")).look(model.encode(TEXT), frozenset())
    assert_allclose(snapshot.pattern(layer, 3, range(5, 8))[:, :8], pattern[3, 5:8, :8], atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"words": True}, {"words": True, "no_sink": True}])
def test_attention_says_where_each_window_starts(options):
    found = gptcli.load(saved_model("m", GEMMA)).attend(TEXT, **options)
    assert found.first_keys[0].any()
    assert np.array_equal(found.first_keys, (found.attention[:, 0] > 0).argmax(axis=-1))


def test_drawings_name_the_window(gpt):
    saved_model("m", GEMMA)
    assert "a window of 3 in 1 of the 2 layers" in drawn(gpt, "inspect", "summary")
    assert "too far back, in layer 0" in drawn(gpt, "attend", TEXT)
    assert "too far back" not in drawn(gpt, "attend", TEXT, "--layer", 1)
    explained = drawn(gpt, "attend", TEXT, "--head", "0.0", "--explain", "dorme")
    assert "squash with 2·tanh(x/2), hide those outside the window of 3" in explained


@pytest.mark.parametrize("layer", [0, 1])
@pytest.mark.parametrize("name", ["trace.svg", "trace.html"])
def test_a_trace_is_drawn_for_layers_that_differ(gpt, name, layer):
    saved_model("m", SHAPES["mixed-layers"])
    assert gpt("inspect", "trace", TEXT, "-m", "m", "--layer", layer, "-o", name).status == 0
    with Path(name).open(encoding="utf-8") as file:
        assert (">rotate<" in file.read()) == (layer == 1 or name.endswith("html"))


def test_why_says_that_it_splits_the_logit_before_its_cap():
    model = gptcli.load(saved_model("m", replace(GEMMA, logit_cap=2.0)))
    with pytest.warns(UserWarning, match="within ±2"):
        found = model.why(TEXT, 14)
    total = sum(part.contribution for part in found.components)
    assert 2 * np.tanh(total / 2) == pytest.approx(model.run(TEXT)[-1, 14], abs=1e-4)


def test_cost_counts_only_what_a_window_sees():
    (row,), (full,) = (cost("m", c, 10).contexts[2:3] for c in (GEMMA, replace(GEMMA, window=0)))
    assert row.attention_flops * 2 * 55 == full.attention_flops * (55 + 1 + 2 + 3 * 8)
    assert row.kv_cache_bytes * 2 * 10 == full.kv_cache_bytes * (10 + 3)


@pytest.mark.parametrize(
    ("config", "word"),
    [
        (replace(SHAPES["qwen2"], window=3), "window=3"),
        (replace(SHAPES["qwen2"], rope_layers=(True, False)), "rope_layers"),
        (replace(SHAPES["qwen2"], rope=SHAPES["mixed-layers"].local_rope), "rope.yarn"),
        (GEMMA, "output_norm"),
    ],
)
def test_export_refuses_what_it_cannot_write(gpt, config, word):
    gpt("export", "-m", saved_model("m", config), "-o", "m.gguf").refused(1, word)
