"""Low-rank updates: their gradients, their runs, and the adapters that those leave."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from chats import PAIRS, chat_file, chat_model, with_lora
from crashes import assert_adapter_gives_the_merged_model
from helpers import DECODERS, SHAPES, corpus_file, random_model, saved_model, weights_of
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file

import gptcli
from gptcli.model.transformer import forward
from gptcli.running.gradients import loss_and_gradients
from gptcli.text.answers import Transcript
from gptcli.training import events, run
from gptcli.training.settings import parse_settings

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
ROWS = [Transcript([5, 6, 7, 8, 1], [range(3, 5)]), Transcript([5, 6, 9, 10, 11, 1], [range(3, 6)])]


def tune(output="m", **settings):
    usual = {"from_": "base", "lora": 2, "steps": 6, "lr": 0.02}
    return gptcli.train(chat_file(), output, **usual | settings)


def stop_at(step, folder, **settings):
    stop, given = threading.Event(), {"corpus": chat_file(), "from": "base", "lora": 2, "steps": 20}
    for event in run.train(parse_settings(given | settings), Path(folder), stop=stop):
        if isinstance(event, events.Progress) and event.step == step:
            stop.set()
    return event


def change_settings(folder, **changes):
    path = Path(folder, "adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("shape", DECODERS)
def test_gradients_against_finite_differences(shape):
    model, names = with_lora(random_model(SHAPES[shape], np.float64))
    _, gradients = loss_and_gradients(model, ROWS, 1, names=names)
    assert list(gradients) == names
    random = np.random.default_rng(0)
    for name in names:
        step = 1e-5 * random.standard_normal(model.weights[name].shape)
        above, below = (
            loss_and_gradients(
                replace(model, weights=model.weights | {name: w}), ROWS, 1, None, [name]
            )
            for w in (model.weights[name] + step, model.weights[name] - step)
        )
        change = (above[0] - below[0]) / 2
        assert (gradients[name] * step).sum() == pytest.approx(change, rel=1e-3, abs=1e-9), name


@pytest.mark.parametrize("shape", DECODERS)
def test_an_update_acts_as_if_it_were_added_to_its_matrix(shape):
    plain = random_model(SHAPES[shape], np.float64)
    model, _ = with_lora(plain)
    for name, matrix in list(plain.weights.items()):
        if name.startswith("blocks.") and matrix.ndim == 2:
            a, b = (model.weights[name.replace("weight", f"lora_{part}")] for part in "ab")
            plain.weights[name] = matrix + b @ a
    ids = np.array([ROWS[1].ids])
    assert_allclose(forward(model, ids), forward(plain, ids), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *((shape, np.float32) for shape in DECODERS),
        ("llama3", ml_dtypes.bfloat16),
        ("pythia", np.float16),
    ],
)
def test_a_run_changes_only_the_blocks_matrices_and_leaves_an_adapter(shape, dtype):
    chat_model(shape=shape)
    if dtype is not np.float32:
        stored = load_file("base/model.safetensors")
        save_file({name: w.astype(dtype) for name, w in stored.items()}, "base/model.safetensors")
    source = weights_of("base")
    assert tune().lora == 2 and weights_of("base") == source
    before, after = gptcli.load("base").weights, gptcli.load("m").weights
    for name, weight in before.items():
        rank = np.linalg.matrix_rank(np.atleast_2d(after[name] - weight), tol=1e-5)
        assert rank == (2 if name.startswith("blocks.") and weight.ndim == 2 else 0), name
    assert_adapter_gives_the_merged_model("m")


def test_plain_text_too(gpt):
    saved_model("base")
    done = gpt("train", corpus_file(), "--from", "base", "--lora", 4, "--steps", 10, "--json")
    assert "LoRA of rank 4" in done.err and done.json["val_loss"] < done.json["val_loss_before"]
    gpt("train", "corpus.txt", "--lora", 4).refused(2, "--from")


def test_the_adapter_stops_where_the_merged_model_does():
    """The base model does not know that <|im_end|> ends a text."""
    chat_model()
    tune(lora=16, steps=100)
    for name in ("m", "m/adapter"):
        said = gptcli.load(name).generate(PAIRS[0][0], chat=True, temperature=0, max_tokens=30)
        assert said.finish_reason == "eos" and "<|im_end|>" not in said.text, name


@pytest.mark.parametrize("more", [{}, {"dropout": 0.1, "optimizer": "muon"}, {"lora": 0}])
def test_resuming_ends_on_the_same_weights(gpt, more, monkeypatch):
    chat_model()
    whole = stop_at(None, "whole", **more)
    assert stop_at(7, "m", **more) == events.Saved(Path("m"), 7)
    assert gpt("generate", "--chat", "ciao", "-n", 3, "-m", "m").status == 0
    monkeypatch.chdir("base")
    resumed = gpt("train", "--resume", "-o", "../m", "--json").json
    assert weights_of("../m") == weights_of("../whole")
    for field in ("steps", "passes", "val_loss_before", "answers"):
        assert resumed[field] == getattr(whole, field)


def test_a_changed_base_or_corpus_is_noticed(gpt):
    chat_model()
    stop_at(3, "m")
    chat_file(conversations=PAIRS[1:])
    gpt("train", "--resume").refused(1, "corpus has changed")
    chat_file()
    stored = load_file("base/model.safetensors")
    save_file({name: 2 * w for name, w in stored.items()}, "base/model.safetensors")
    gpt("train", "--resume").refused(1, "base has changed")
    save_file(stored, "base/model.safetensors")
    assert gpt("train", "--resume").status == 0


def test_a_save_that_was_cut_short_leaves_the_adapter_and_the_model_in_step(gpt):
    chat_model()
    stop_at(3, "m")
    stop_at(9, "later")
    shutil.copytree("later", "m/.saved")
    Path("m/.saved/model.safetensors").replace("m/model.safetensors")  # the others had yet to move
    assert_adapter_gives_the_merged_model("m")
    assert gpt("train", "--resume", "-o", "m").status == 0
    stop_at(None, "whole")
    assert weights_of("m") == weights_of("whole")


def test_overwriting_leaves_no_stale_adapter():
    chat_model()
    tune()
    tune(lora=3, overwrite=True)
    assert_adapter_gives_the_merged_model("m")
    tune(lora=0, overwrite=True)
    assert not Path("m/adapter").exists()


def test_an_adapter_can_be_tuned_further_but_not_in_its_own_place(gpt):
    chat_model()
    tune()
    tune("again", from_="m/adapter")
    assert_adapter_gives_the_merged_model("again")
    flags = ["train", "chats.jsonl", "--lora", 2, "--steps", 6, "--overwrite"]
    gpt(*flags, "--from", "again/adapter", "-o", "base").refused(2, "-o")
    gpt(*flags, "--from", "m/adapter", "-o", "m").refused(2, "-o")
    assert_adapter_gives_the_merged_model("m")


def test_it_says_at_the_start_when_the_time_cannot_be_kept(monkeypatch):
    chat_model()
    monkeypatch.setattr("gptcli.training.hardware.Hardware.work_in", lambda *_: 1e-9)
    with pytest.warns(gptcli.errors.Note) as notes:
        heard = []
        tune(time=5, steps=3, progress=lambda _: heard.append([str(x.message) for x in notes]))
    assert any("time 5 cannot be kept" in text for text in heard[0])


def test_it_says_nothing_when_the_time_can_be_kept(gpt):
    chat_model()
    done = gpt("train", chat_file(), "--from", "base", "--lora", 2, "--steps", 5, "--time", "1h")
    assert done.status == 0 and "cannot be kept" not in done.err


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"peft_type": "IA3"}, "peft_type to IA3"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"a_later_feature": True}, "a_later_feature"),
        ({"lora_alpha": "big"}, "lora_alpha"),
        ({"alpha_pattern": {"(a+)+": 2}}, "alpha_pattern"),
        ({"base_model_name_or_path": None}, "names no model"),
        ({"base_model_name_or_path": "./moved"}, "needs its base model"),
        ({"base_model_name_or_path": "m/adapter"}, "names no model"),
        ({"base_model_name_or_path": "other"}, "its base model"),
    ],
)
def test_an_adapter_that_cannot_be_followed_is_refused(gpt, changes, words):
    chat_model()
    chat_model("other", "qwen2")
    tune(steps=3)
    change_settings("m/adapter", **changes)
    gpt("inspect", "next", "il", "-m", "m/adapter").refused(1, words)
