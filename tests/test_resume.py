import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from crashes import FLAGS, OFTEN, SHAPE, assert_whole, start, uninterrupted
from helpers import (
    GPT,
    ROOT,
    SHAPES,
    TINY,
    corpus_file,
    process,
    saved_model,
    small_text,
    weights_of,
)

from gptcli.training import events, run
from gptcli.training.settings import parse_settings

resource = pytest.importorskip("resource", reason="POSIX signals and limits")


def stop_at(step, folder, **settings):
    stop = threading.Event()
    for event in run.train(parse_settings(settings), Path(folder), stop=stop):
        if isinstance(event, events.Progress) and event.step == step:
            stop.set()
    return event


def wait_for(path):
    deadline = time.monotonic() + 60
    while not Path(path).exists():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
@pytest.mark.parametrize(
    "more",
    [
        {"context": 80, "dropout": 0.1, "layers": 2, "batch": 16},
        {"preset": "microgpt"},
        {"preset": "gpt2", "lines": True},
        {"from": "source"},
    ],
)
def test_resuming_ends_on_the_same_weights(gpt, more, monkeypatch):
    saved_model("source", SHAPES["pythia"])
    settings = {"corpus": corpus_file(), "steps": 30, **more}
    assert isinstance(stop_at(None, "whole", **settings), events.Trained)
    assert stop_at(11, "m", **settings) == events.Saved(Path("m"), 11)
    assert gpt("generate", "", "-n", 3).status == 0
    gpt("train", "--resume", "--steps", 99).refused(2, "--from")
    monkeypatch.chdir("source")
    assert gpt("train", "--resume", "-o", "../m", "--json").json["steps"] == 30
    assert weights_of("../m") == weights_of("../whole")
    assert "already finished" in gpt("train", "--resume").err


def test_a_changed_corpus_is_noticed(gpt):
    stop_at(3, "m", corpus=corpus_file(), steps=30)
    corpus_file(size=5999)
    gpt("train", "--resume").refused(1, "changed")
    corpus_file()
    assert gpt("train", "--resume").status == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_even_when_repeated_and_a_second_run_is_kept_out(gpt, number):
    corpus_file()
    with start(*SHAPE, *OFTEN, "--steps", "1000000", "-o", "m") as training:
        wait_for("m/config.json")
        gpt("train", "--resume", "-o", "m").refused(1, "Another run")
        for _ in range(3):
            training.send_signal(number)
            time.sleep(0.01)
        assert "gpt train --resume -o m" in training.stderr.read()
    assert training.returncode == 130
    assert gpt("generate", "", "-n", 3, "-m", "m").status == 0


@pytest.mark.parametrize("room", [100, 3000, 60_000, 130_000])
def test_a_full_disk(room):
    expected, _ = uninterrupted()
    full = process(
        "train",
        *FLAGS,
        "-o",
        "m",
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (
        full.returncode == 1
        and "Traceback" not in full.stderr
        and "too large" in full.stderr.lower()
    )
    assert_whole("m")
    assert process("train", *FLAGS, "-o", "m", "--resume").returncode == 0
    assert weights_of("m") == expected


def test_ctrl_c_in_python_saves():
    corpus_file()
    code = "import gptcli; gptcli.train('corpus.txt', 'm', steps=10**6, checkpoint_every=0.2)"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as run:
        wait_for("m/config.json")
        run.send_signal(signal.SIGINT)
        said = run.stderr.read()
    step = json.loads(Path("m/run.json").read_text())["tally"]["steps"]
    assert f"Stopped at step {step:,}" in said and "resume=True" in said
    assert run.returncode != 0


def test_training_goes_on_when_no_one_reads_its_notes():
    command = [*GPT, "train", corpus_file(), *TINY, "--steps", "20", "-o", "m"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        run.stdout.close()
    assert run.returncode == 0 and json.loads(Path("m/run.json").read_text())["report"]


def test_an_unfinished_run_in_format_1_resumes_from_where_it_was(gpt):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1-unfinished", "m")
    # Its corpus was read as plain text, and still must be.
    Path("c.jsonl").write_text(small_text(5000), encoding="utf-8")
    gpt("train", "c.jsonl", "--resume", "-o", "m").refused(1, "changed")
    Path("c.jsonl").write_text(small_text(), encoding="utf-8")
    resumed = gpt("train", "c.jsonl", "--resume", "-o", "m", "--json")
    assert resumed.json["steps"] == 60 and not resumed.json["val_is_new"]
    metrics = gpt("inspect", "training", "--json").json["metrics"]
    losses = {m["step"]: m["train_loss"] for m in metrics if m["train_loss"]}
    assert losses[41] == pytest.approx(losses[40], rel=0.15) and losses[41] < 0.6 * losses[1]
