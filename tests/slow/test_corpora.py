"""Quality on real text, with runs planned in steps so that the machine's speed plays no part."""

import math
import random
import subprocess
import sys
from operator import eq
from pathlib import Path

import pytest
from helpers import CORPUS, DATA, GPT, needs_data


@needs_data
@pytest.mark.parametrize(
    ("corpus", "limit"), [("tinyshakespeare.txt", 2.12), ("promessi-sposi.txt", 1.80)]
)
def test_the_default_run(gpt, corpus, limit):
    data = (DATA / corpus).read_bytes()
    Path("first.txt").write_bytes(data[: (cut := len(data) * 9 // 10)])
    Path("last.txt").write_bytes(data[cut:])
    report = gpt("train", "first.txt", "--val", "last.txt", "--json").json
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
@pytest.mark.parametrize("model", ["distilgpt2", "smollm2", "pythia-70m"])
def test_fine_tuning_at_the_default_rate(gpt, model):
    Path("c.txt").write_bytes((DATA / "tinyshakespeare.txt").read_bytes()[:100_000])
    result = gpt("train", "c.txt", "--from", model, "--steps", 10)
    assert result.status == 0 and "starts again" not in result.err
    first, *_, last = gpt("inspect", "training", "--json").json["metrics"]
    assert last["val_bits_per_byte"] < 0.95 * first["val_bits_per_byte"]


@pytest.mark.parametrize("flags", [[], ["--tokenizer", "word", "--layers", 1, "--steps", 3000]])
def test_a_rule_is_learned(gpt, flags):
    sums = {f"{a}+{b}=": str((a + b) % 23) for a in range(23) for b in range(23)}
    Path("sums.txt").write_text("".join(f"{question}{x}\n" for question, x in sums.items()))
    assert gpt("train", "sums.txt", "--lines", *flags).status == 0
    answers = gpt("generate", "--lines", "--temperature", 0, stdin="\n".join(sums)).out.split("\n")
    assert sum(map(eq, map(str.strip, answers), sums.values())) > 0.8 * len(sums)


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
        lines = CORPUS.read_bytes().splitlines(keepends=True) * copies
        Path(name).write_bytes(b"".join(random.Random(0).sample(lines, len(lines))))
    assert peak_megabytes(*command, "large.txt") < peak_megabytes(*command, "small.txt") + 30


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of ru_maxrss")
@pytest.mark.parametrize("command", [["tokenize", "--lines"], ["inspect", "score", "--words"]])
def test_one_huge_line_takes_little_memory(command):
    Path("line.txt").write_bytes(
        CORPUS.read_bytes().replace(b"\n", b" ") * 12 + b" " * 300_000 + b"."
    )
    assert peak_megabytes(*command, "-m", "demo", "-i", "line.txt") < 300
