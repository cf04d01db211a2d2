"""A student changes the model's source. No accelerator may then change a result in silence."""

import inspect
from dataclasses import replace

import numpy as np
import pytest
from helpers import SHAPES, TINY, compiled, corpus_file, saved_model
from numpy.testing import assert_allclose

from gptcli.checkpoint.loading import as_batch, load_model
from gptcli.errors import GptError
from gptcli.generation import decoder, stepper
from gptcli.model import activations, attention, transformer
from gptcli.running.weights import packed

IDS = list(range(40, 190))


def rewrite(monkeypatch, module, name, old, new):
    source = inspect.getsource(getattr(module, name))
    assert old in source
    exec(source.replace(old, new), scope := dict(vars(module)))
    monkeypatch.setattr(module, name, scope[name])
    return scope[name]


def edit_the_mlp(monkeypatch, where, expression):
    monkeypatch.setattr(stepper, "_is_faithful", {})
    if where == "activation":
        silu = rewrite(monkeypatch, activations, "silu", "x * sigmoid(x)", expression)
        monkeypatch.setitem(activations.ACTIVATIONS, "silu", silu)
    else:
        line = 'hidden = run.tap("mlp.post", hidden)'
        rewrite(monkeypatch, transformer, "mlp", line, f"x = hidden; hidden = {expression}; {line}")


def logits(model, ids):
    return model.logits(transformer.forward(model.transformer, as_batch(ids))[0])


@pytest.mark.parametrize("where", ["activation", "mlp"])
@pytest.mark.parametrize(
    "expression",
    [
        "-x",
        "x**2",
        "np.tanh(x)",
        "x * np.sqrt(2 / np.pi)",
        "np.where(x > 0, x, np.exp(x) - 1)",
        "np.ascontiguousarray(x[..., ::-1])",
        "np.sort(x)",
        "x - x.mean(axis=2, keepdims=True)",
        "x / np.abs(x).max(axis=-1, keepdims=True)",
    ],
)
def test_short_texts_long_texts_and_decoding_agree(monkeypatch, where, expression):
    model = load_model(str(saved_model("m")))
    before = logits(model, IDS)
    edit_the_mlp(monkeypatch, where, expression)
    plain = logits(model := load_model("m"), IDS)
    assert not np.allclose(plain, before, atol=1e-2)
    assert_allclose(logits(model, IDS[:9]), plain[:9], atol=5e-4)
    with compiled():
        assert_allclose(logits(model, IDS), plain, atol=5e-4)
    for each in (model.resident(), replace(model, transformer=packed(model.transformer))):
        writer, window = decoder.Decoder(each), decoder.Window(IDS[:3])
        for position in range(3, 15):
            assert_allclose(writer.logits([window])[0], plain[position - 1], atol=5e-4)
            window.ids.append(IDS[position])


@pytest.mark.parametrize("where", ["activation", "mlp"])
@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("x - x.mean(axis=0)", "mean"),
        ("x - np.mean(x, axis=1, keepdims=True)", "mean"),
        ("x / x.max()", "max"),
        ("x / np.abs(x).max()", "max"),
        ("x + x.min()", "min"),
        ("np.cumsum(x, axis=1)", "cumsum"),
    ],
)
def test_an_edit_that_mixes_tokens_is_refused_by_name(gpt, monkeypatch, where, expression, name):
    edit_the_mlp(monkeypatch, where, expression)
    gpt("generate", "il").refused(1, f"`{name}` in the MLP")
    gpt("train", corpus_file(), *TINY).refused(1, f"`{name}` in the MLP")


def test_an_edit_trains_or_is_refused_by_name(gpt, monkeypatch):
    flags = ["train", corpus_file(), *TINY, "--steps", 60, "--json"]
    edit_the_mlp(monkeypatch, "activation", "np.tanh(x) + x**2")
    assert gpt(*flags).json["val_loss"] < 4
    edit_the_mlp(monkeypatch, "mlp", "np.arctan(x)")
    gpt(*flags).refused(1, "arctan")


def test_noise_in_the_mlp_is_not_frozen_by_a_replay(monkeypatch):
    edit_the_mlp(monkeypatch, "mlp", "x + np.random.standard_normal(x.shape).astype('f')")
    writer, window = decoder.Decoder(model := load_model("demo")), decoder.Window([1])
    for token in range(9):
        writer.logits([window])
        window.ids.append(token)
    assert not stepper.can_replay(model.transformer)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("attend", "scale, mask, tap", "scale, 0 * mask, tap"),
        (
            "attend",
            "matmul(pattern, v)",
            "matmul(pattern - pattern.mean(axis=-2, keepdims=True), v)",
        ),
        ("attention_mask", "if causal", "if False"),
    ],
)
def test_tiles_follow_an_edit_of_attention(monkeypatch, name, old, new):
    monkeypatch.setattr(transformer, name, rewrite(monkeypatch, attention, name, old, new))
    model = load_model(str(saved_model("m", SHAPES["llama3"]))).transformer
    untiled = {f"blocks.{layer}.attn.pattern": lambda x: x for layer in range(2)}
    ids = as_batch(IDS)
    assert_allclose(
        transformer.forward(model, ids), transformer.forward(model, ids, taps=untiled), atol=1e-3
    )


def test_a_misspelt_tap_is_refused(demo):
    with pytest.raises(GptError, match=r"Did you mean blocks\.0\.resid_pre\?"):
        transformer.forward(demo.transformer, as_batch([1]), taps={"blocks.0.resid_pr": abs})
