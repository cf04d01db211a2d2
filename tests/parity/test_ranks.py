"""Training under torchrun: two processes over gloo on loopback, against one."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import TINY, corpus_file
from safetensors.numpy import load_file

FLAGS = [*TINY, "--precision", "float32", "--dropout", "0", "--batch", "5", "--json"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture
def torchrun():
    """Starts one torchrun for each machine that it pretends to have."""
    started = []

    def start(processes, *arguments, machines=1):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        for machine in range(machines):
            Path("elsewhere").mkdir(exist_ok=True)
            command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", processes]
            command += ["--nnodes", machines, "--node-rank", machine, "--master-port", port]
            command += ["--master-addr", "127.0.0.1", "-m", "gptcli", "train", *arguments]
            pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
            place = "elsewhere" if machine else "."
            started.append(
                subprocess.Popen(
                    list(map(str, command)), stdin=subprocess.DEVNULL, text=True, cwd=place, **pipes
                )
            )
        return started[-machines:]

    yield start
    for each in started:
        each.terminate()
        each.wait()


def report_of(run):
    out, err = run.communicate(timeout=300)
    assert run.returncode == 0, err
    assert err.count("Training ") == 1
    return json.loads(out)


def assert_same_weights(folder, other):
    ours, theirs = (load_file(f"{each}/model.safetensors") for each in (folder, other))
    for name, weight in theirs.items():
        assert np.linalg.norm(ours[name] - weight) <= 0.01 * np.linalg.norm(weight), name


@pytest.mark.parametrize(
    ("processes", "device"),
    [
        (2, "torch-cpu"),
        pytest.param(2, "cuda:0", marks=needs_cuda),
        pytest.param(torch.cuda.device_count(), "cuda", marks=needs_cuda),
    ],
)
def test_several_processes_train_what_one_does(processes, device, torchrun, gpt):
    flags = [corpus_file(), *FLAGS, "--steps", 20]
    found = report_of(*torchrun(processes, *flags, "--device", device))
    truth = gpt("train", "-c", "models/corpus/train.yaml", "-o", "one", "--json").json
    assert found["val_loss"] == pytest.approx(truth["val_loss"], rel=1e-3)
    assert_same_weights("models/corpus", "one")
    assert [path.name for path in Path("models").iterdir()] == ["corpus"]


def test_a_killed_rank_ends_the_others_and_the_run_resumes(torchrun, gpt):
    flags = [corpus_file(), *FLAGS, "--steps", 150, "--lr", 0.005, "--device", "torch-cpu"]
    first, second = torchrun(1, *flags, "--checkpoint-every", 0.01, "-o", "m", machines=2)
    while not Path("m/resume.safetensors").exists():
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.01)
    (rank,) = psutil.Process(second.pid).children()
    rank.kill()
    assert "Another process of this run has ended" in first.communicate(timeout=120)[1]
    assert first.returncode and second.wait(timeout=120)
    assert not list(Path("elsewhere").iterdir())

    resume = ["--resume", "-o", "m", "--checkpoint-every", 60, "--device", "torch-cpu", "--json"]
    assert report_of(*torchrun(3, *resume))["steps"] == 150
    assert gpt("train", *flags[:-2], "-o", "whole").status == 0
    assert_same_weights("m", "whole")


def test_all_ranks_stop_when_the_first_ones_clock_says_so(torchrun):
    Path("names.txt").write_text("\n".join(f"anna{n}" * (n % 5 + 1) for n in range(300)))
    flags = ["names.txt", "--lines", "--batch", 1, "--time", 2, "--device", "torch-cpu", "--json"]
    assert report_of(*torchrun(2, *flags, "--lr", 0.005, "--tokenizer", "char"))["best_step"] > 0


def test_bad_input_ends_every_rank(torchrun):
    runs = torchrun(1, "missing.txt", "--device", "torch-cpu", machines=2)
    first, second = (run.communicate(timeout=120)[1] for run in runs)
    assert all(run.returncode for run in runs)
    assert "missing.txt" in first and "Another process of this run has ended" in second
