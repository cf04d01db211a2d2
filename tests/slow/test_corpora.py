"""Quality on real text, with runs planned in steps so that the machine's speed plays no part."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CORPUS, GPT

DATA = Path(os.environ.get("GPT_DATA", "/nonexistent")).absolute()
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="set GPT_DATA to the folder of corpora")


@needs_data
@pytest.mark.parametrize(
    ("corpus", "limit"), [("tinyshakespeare.txt", 2.12), ("promessi-sposi.txt", 1.80)]
)
def test_the_default_run(gpt, corpus, limit):
    report = gpt("train", DATA / corpus, "--json").json
    assert report["val_bits_per_byte"] < limit and not report["val_is_sample"]


@needs_data
def test_microgpt(gpt):
    report = gpt("train", DATA / "names.txt", "--preset", "microgpt", "--json").json
    assert report["parameters"] == 4192 and report["val_loss"] < 2.40


@needs_data
def test_names(gpt):
    assert (
        gpt("train", DATA / "names.txt", "--lines", "--json").json["val_bits_per_byte"]
        * math.log(2)
        < 1.93
    )


@needs_data
def test_fine_tuning_distilgpt2(gpt):
    assert (
        gpt("train", DATA / "promessi-sposi.txt", "--from", "distilgpt2", "--steps", 20).status == 0
    )
    first, *_, last = gpt("inspect", "training", "--json").json["metrics"]
    assert last["val_bits_per_byte"] < 0.95 * first["val_bits_per_byte"]


def peak_megabytes(*arguments):
    """Through a small parent, because a child starts with its parent's peak."""
    code = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", code, *GPT, *arguments])) / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of ru_maxrss")
@pytest.mark.parametrize(
    "command",
    [["train", "--steps", "5", "--layers", "1", "--width", "32"], ["tokenize", "-m", "demo", "-i"]],
)
def test_memory_does_not_follow_the_size_of_the_text(command):
    for name, copies in (("small.txt", 12), ("large.txt", 120)):
        Path(name).write_bytes(CORPUS.read_bytes() * copies)
    assert peak_megabytes(*command, "large.txt") < peak_megabytes(*command, "small.txt") + 30
