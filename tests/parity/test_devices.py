"""The PyTorch engine against the NumPy core: on the processor, and on any GPU that is here."""

import json
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from helpers import DECODERS, SHAPES, TINY, corpus_file, random_model, saved_model, small_text
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file

import gptcli
from gptcli.engine.devices import open_device
from gptcli.model import activations
from gptcli.model.forward_state import Dropout
from gptcli.model.transformer import forward, unembed
from gptcli.running.gradients import Room, loss_and_gradients
from gptcli.running.weights import on_device

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's GPU")
IDS = np.random.default_rng(0).integers(0, 300, (3, 70))
TEXT = "il gatto mangia il"
EXACT = ["--precision", "float32", "--dropout", 0, "--seed", 1]


@pytest.fixture(
    params=[
        "torch-cpu",
        pytest.param("cuda", marks=needs_cuda),
        pytest.param("mps", marks=needs_mps),
    ]
)
def device(request, monkeypatch):
    """NumPy can read a tensor on the processor, which would hide a fault that a GPU shows."""

    def refuse(*_, **__):
        raise TypeError("NumPy was handed a tensor")

    monkeypatch.setattr(torch.Tensor, "__array__", refuse)
    monkeypatch.setattr("gptcli.engine.torch.device.free_cores", lambda: 1)  # the models are tiny
    return request.param


def log_probabilities(model, **options):
    return torch.tensor(unembed(model, forward(model, IDS, **options))).log_softmax(-1).numpy()


def assert_alike(ours, theirs, tolerance=2e-3):
    """Two JSON values, with numbers to within rounding."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs.keys() - {"tokens_per_second", "seconds", "model"}:
            assert_alike(ours[key], theirs[key], tolerance)
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, tolerance)
    else:
        is_number = isinstance(theirs, float)
        assert ours == (pytest.approx(theirs, tolerance, tolerance) if is_number else theirs)


def assert_same_weights(folder, other, tolerance=2e-3):
    ours, theirs = (load_file(f"{each}/model.safetensors") for each in (folder, other))
    for name, weight in theirs.items():
        assert np.linalg.norm(ours[name] - weight) <= tolerance * np.linalg.norm(weight), name


@pytest.mark.parametrize("shape", SHAPES)
def test_every_family_gives_the_cores_numbers(shape, device):
    model = random_model(SHAPES[shape])
    twin, padding = on_device(model, open_device(device)), np.arange(70) < np.c_[[0, 5, 66]]
    assert_allclose(forward(twin, IDS), forward(model, IDS), atol=2e-4)
    padded = [forward(each, IDS, padding=padding)[~padding] for each in (twin, model)]
    assert_allclose(*padded, atol=2e-4)
    if shape in DECODERS:
        assert_allclose(log_probabilities(twin), log_probabilities(model), atol=2e-4)
        rounded = log_probabilities(replace(twin, precision="bfloat16"))
        assert 1e-5 < np.abs(rounded - log_probabilities(model)).mean() < 0.05


@pytest.mark.parametrize("room", [Room(), Room(tokens=80, activations=1, logits=9000)])
@pytest.mark.parametrize("shape", DECODERS)
def test_every_family_gives_the_cores_gradients(shape, room, device):
    model, rows = random_model(SHAPES[shape]), [IDS[0], IDS[1, :9], IDS[2, :50]]
    twin = on_device(model, open_device(device))
    loss, gradients = loss_and_gradients(twin, rows, 0.01, room=room)
    true_loss, truth = loss_and_gradients(model, rows, 0.01)
    assert loss == pytest.approx(true_loss, rel=1e-5)
    for name, wanted in truth.items():
        found = twin.device.fetch(gradients[name])
        assert_allclose(found, wanted, atol=1e-6 + 3e-4 * np.abs(wanted).max(), err_msg=name)


def test_checkpointing_draws_the_same_dropout_masks(device):
    twin = on_device(random_model(SHAPES["default"]), open_device(device))
    (loss, whole), (_, staged) = (
        loss_and_gradients(twin, [IDS[0]], 0.01, Dropout(0.3, np.random.default_rng(0)), room=room)
        for room in (Room(), Room(activations=1))
    )
    assert loss != pytest.approx(loss_and_gradients(twin, [IDS[0]], 0.01)[0], rel=1e-4)
    for name in whole:
        torch.testing.assert_close(staged[name], whole[name], atol=1e-5, rtol=1e-3)


VIEWS = [
    ["generate", TEXT, "-n", 300, "--temperature", 0, "--ignore-eos"],
    ["generate", "--lines", "il re\nla regina beve il\nun", "-n", 20, "--temperature", 0],
    ["embed", TEXT, "la regina"],
    ["embed", "--tokens", TEXT],
    ["embed", "--near", "gatto"],
    ["embed", "--map", "re", "regina", "gatto", "cane"],
    ["embed", "la pesca", "a pesca", "--word", "pesca"],
    ["attend", TEXT * 20, "--layer", 1],
    ["attend", TEXT, "--explain", "mangia"],
    ["inspect", "next", TEXT, "--ablate", "1.0", "--steer", "re - gatto"],
    ["inspect", "score", small_text(1500)],
    ["inspect", "trace", TEXT],
    ["inspect", "lens", TEXT],
    ["inspect", "heads", "--seed", 0],
    ["inspect", "why", TEXT, "--target", "topo", "--versus", "re"],
    ["inspect", "why", TEXT, "--target", "topo", "--ablate", "0.1"],
    ["inspect", "patch", TEXT, "il re mangia il", "--target", "topo", "--by", "head"],
    ["inspect", "learn", TEXT],
]


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: " ".join(map(str, view))[:30])
def test_every_view_gives_the_cores_result(view, device, gpt):
    found, truth = (gpt(*view, "-m", "demo", "--json", "--device", d) for d in (device, "cpu"))
    assert_alike(found.objects, truth.objects)


def test_sixteen_bit_weights_and_biases_go_through_the_views(device, gpt):
    saved_model("m", SHAPES["gpt2"])
    tensors = load_file("m/model.safetensors")
    narrow = {name: x.astype(ml_dtypes.bfloat16) for name, x in tensors.items()}
    save_file(narrow, "m/model.safetensors")
    for view in (["why", TEXT, "--target", "re"], ["learn", TEXT], ["score", TEXT]):
        runs = (gpt("inspect", *view, "-m", "m", "--json", "--device", d) for d in (device, "cpu"))
        assert_alike(*(run.json for run in runs))


def test_taps_and_their_gradients_stay_numpy(device):
    taps = {"blocks.0.mlp.post": np.tanh, "blocks.1.attn.pattern": lambda x: x * 0.5}
    twin, model = (gptcli.load("demo", device=each) for each in (device, "cpu"))
    assert_allclose(twin.run(TEXT, taps=taps), model.run(TEXT, taps=taps), atol=2e-4)
    found, truth = (each.gradients(TEXT, "topo", "*", taps=taps) for each in (twin, model))
    for name, wanted in truth.items():
        assert_allclose(found[name], wanted, atol=1e-3 * np.abs(wanted).max(), err_msg=name)
    assert np.array_equal(twin.weights["embed.weight"], model.weights["embed.weight"])
    assert_allclose(
        *(m.session().look([5, 6], frozenset())[0].logits for m in (twin, model)), atol=2e-4
    )


def test_an_edited_formula_is_not_ignored(device, gpt, monkeypatch):
    def silu(x):
        return -x

    monkeypatch.setitem(activations.ACTIVATIONS, "silu", silu)
    gpt("inspect", "next", TEXT, "-m", "demo", "--device", device).refused(1, "has been changed")


def chat_file():
    pairs = [{"question": f"il re {n}?", "answer": f"la regina {n * n}"} for n in range(30)]
    Path("chat.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    return "chat.jsonl"


@pytest.mark.parametrize(
    "flags",
    [
        ["--layers", 2, "--width", 32, "--context", 64],
        [*TINY, "--preset", "gpt2", "--optimizer", "adamw"],
        [*TINY, "--lines", "--positions", "sinusoidal"],
        ["--from", "demo", "--lora", 4, "--context", 32],
        ["--from", "demo", "--lora", 4, "CHAT"],
    ],
    ids=["default", "gpt2", "lines", "lora", "chat"],
)
def test_training_follows_the_core(flags, device, gpt):
    corpus = chat_file() if "CHAT" in flags else corpus_file()
    if "--context" in flags:  # new to the demo model
        Path(corpus).write_text(small_text().replace("il ", "the "), encoding="utf-8")
    flags = ["train", corpus, *(f for f in flags if f != "CHAT"), "--steps", 14, "--batch", 6]
    found = gpt(*flags, *EXACT, "--device", device, "-o", "twin", "--json").json
    truth = gpt("train", "-c", "twin/train.yaml", "-o", "core", "--json").json
    assert found["val_loss"] == pytest.approx(truth["val_loss"], rel=2e-3)
    assert_same_weights("twin", "core", 0.02)


def test_a_run_resumes_on_another_device(device):
    settings = {"steps": 24, "layers": 1, "width": 32, "precision": "float32", "dropout": 0}
    gptcli.train(corpus_file(), "whole", **settings)

    def stop_at(step):
        return lambda progress: 1 / (step - progress.step)

    with pytest.raises(ZeroDivisionError):
        gptcli.train(corpus_file(), "parts", progress=stop_at(6), **settings)
    with pytest.raises(ZeroDivisionError):
        gptcli.train(output="parts", resume=True, device=device, progress=stop_at(16))
    assert gptcli.train(output="parts", resume=True).steps == 24
    assert_same_weights("parts", "whole")


def test_a_seed_repeats_a_run_with_dropout(device, gpt):
    flags = ["train", corpus_file(), *TINY, "--steps", 12, "--device", device, "--json"]
    first, again, without = (gpt(*flags, "--dropout", p).json["val_loss"] for p in (0.3, 0.3, 0))
    assert first == pytest.approx(again, rel=1e-4) != without


@pytest.mark.parametrize("flags", [[], ["--preset", "gpt2"], ["--positions", "sinusoidal"]])
def test_a_step_can_be_recorded(flags, gpt, monkeypatch):
    """As a CUDA graph does, a trace freezes all that is not a tensor, and forbids reading one."""
    traces = []
    monkeypatch.setattr(torch, "compile", lambda trace, **_: traces.append(trace) or trace)
    flags = ["train", corpus_file(), *TINY, *flags, "--steps", 12, *EXACT, "--device", "torch-cpu"]
    assert gpt(*flags, "-o", "plain").status == gpt(*flags, "--compile", "-o", "traced").status == 0
    assert_same_weights("traced", "plain", 1e-5)
    assert len(traces) == 2  # the gradient and the optimizer
    for trace in traces:  # nothing is copied from NumPy
        assert "lift_fresh" not in trace.code and "local_scalar" not in trace.code


@needs_cuda
def test_a_compiled_run_follows_a_plain_one(gpt):
    flags = ["train", corpus_file(), *TINY, "--steps", 14, *EXACT, "--device", "cuda"]
    assert gpt(*flags, "-o", "plain").status == gpt(*flags, "--compile", "-o", "fast").status == 0
    assert_same_weights("fast", "plain", 0.02)


def test_little_memory_means_micro_batches_or_a_refusal(device, gpt, monkeypatch):
    flags = ["train", corpus_file(), "--layers", 2, "--width", 32, "--context", 64, "--batch", 64]
    flags += ["--steps", 8, *EXACT, "--device", device]
    assert gpt(*flags, "-o", "roomy").status == 0
    kind = type(open_device(device))
    monkeypatch.setattr(kind, "room", lambda _: 6e6)
    assert gpt(*flags, "-o", "tight").status == 0
    assert_same_weights("tight", "roomy")
    monkeypatch.setattr(kind, "room", lambda _: 1e6)
    gpt(*flags, "-o", "none").refused(1, "needs about", "1.0 MB is free")


def test_a_device_that_is_not_here_is_named(gpt):
    gpt("generate", "-m", "demo", "--device", "cuda:63").refused(1, "no device cuda:63")
    gpt("generate", "-m", "demo", "--device", "torch-cpu", "--quantize", "int8").refused(2, "cpu")
