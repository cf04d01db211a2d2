"""Killing a run at random moments. The quick suite does it a few times; the slow one, a hundred."""

import json
import random
import shutil
import subprocess
import time
from pathlib import Path

from helpers import GPT, TINY, corpus_file, process, weights_of
from numpy.testing import assert_allclose

import gptcli
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.loading import load_model

# With saves this frequent, most of the run's time is spent inside one.
SHAPE = ["corpus.txt", *TINY, "--dropout", "0.1"]
OFTEN = ["--checkpoint-every", "0.01"]
FLAGS = [*SHAPE, "--steps", "60", *OFTEN]


def start(*arguments):
    return subprocess.Popen(
        [*GPT, "train", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def uninterrupted(flags=FLAGS):
    corpus_file()
    began = time.monotonic()
    assert process("train", *flags, "-o", "whole").returncode == 0
    return weights_of("whole"), time.monotonic() - began


def assert_whole(path):
    folder = Folder(Path(path))
    if folder.has("config.json"):
        load_model(path)
        state = folder.json("run.json")
        last = json.loads(folder.file("metrics.jsonl").read_text().splitlines()[-1])
        assert 0 <= (state["report"] or state["tally"])["steps"] - last["step"] <= 1
        if state.get("base"):
            assert_adapter_gives_the_merged_model(path)


def assert_adapter_gives_the_merged_model(path):
    merged, adapted = (gptcli.load(each).weights for each in (path, Path(path, "adapter")))
    for name, weight in merged.items():
        assert_allclose(adapted[name], weight, atol=1e-6, err_msg=name)


def kill_and_resume(times, shape=SHAPE):
    flags = [*shape, "--steps", "60", *OFTEN]
    expected, seconds = uninterrupted(flags)
    moments = random.Random(0)
    for _ in range(times):
        with start(*flags, "-o", "m") as run:
            time.sleep(moments.uniform(0.05, 1) * seconds)
            run.kill()
        assert_whole("m")
        resumed = process(
            "train", *shape, "--steps", 60, "-o", "m", "--resume", "--checkpoint-every", 60
        )
        assert resumed.returncode == 0, resumed.stderr
        assert weights_of("m") == expected
        shutil.rmtree("m")
