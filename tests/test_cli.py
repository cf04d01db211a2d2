"""The rules that hold for every command."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import CORPUS, GPT, process, small_text, uncoloured

TEXT = "il gatto è un felino"
READERS = [
    ["generate", "-n", "5", "--seed", "0"],
    ["attend"],
    ["embed"],
    ["embed", "--tokens"],
    ["inspect", "next"],
    ["inspect", "score"],
    ["inspect", "trace"],
    ["inspect", "lens"],
    ["inspect", "why", "--target", "topo"],
    ["inspect", "learn"],
]
each_reader = pytest.mark.parametrize("command", READERS, ids=" ".join)


def close(a, b):
    """The same JSON, apart from float32 rounding and speeds."""
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(
            close(a[k], b[k]) for k in a if k != "tokens_per_second"
        )
    if isinstance(a, list):
        return len(a) == len(b) and all(map(close, a, b))
    return a == pytest.approx(b, rel=1e-3, abs=1e-4) if isinstance(a, float) else a == b


@each_reader
def test_an_argument_a_file_and_a_pipe_are_the_same_text(gpt, command):
    expected = gpt(*command, TEXT, stdin=b"\xff never read")
    Path("t.txt").write_bytes(f"{TEXT}\r\n".encode("utf-16"))
    assert expected.status == 0 and "\x1b" not in expected.out
    assert gpt(*command, stdin=TEXT + "\n").out == gpt(*command, "-i", "t.txt").out == expected.out
    Path("t.txt").write_bytes(TEXT.encode("cp1252"))
    gpt(*command, "-i", "t.txt").refused(1, "t.txt", "offset 9", "--encoding")
    assert gpt(*command, "-i", "t.txt", "--encoding", "cp1252").out == expected.out
    Path("t.txt").write_bytes(b"")
    gpt(*command, "-i", "t.txt").refused(1, "t.txt is empty")


@pytest.mark.parametrize("command", [*READERS, ["tokenize"]], ids=" ".join)
def test_lines_give_one_result_each_in_order(gpt, command):
    texts = [TEXT, "la regina", "sono andato a pesca sul lago con marco"]
    together = gpt(*command, "--lines", "--json", stdin="\n" + " \r\n\n".join(texts)).objects
    assert close(together, [gpt(*command, text, "--json").json for text in texts])


@pytest.mark.parametrize("command", [*READERS[1:], ["tokenize"]], ids=" ".join)
def test_no_text(gpt, command):
    gpt(*command).refused(2, "needs some text")
    gpt(*command, "").refused(2, "needs some text")


@pytest.mark.parametrize(
    "command", [c for c in READERS if "generate" not in c and "score" not in c], ids=" ".join
)
def test_a_text_longer_than_the_context_is_refused_with_both_numbers(gpt, command, demo):
    gpt(*command, "il" + " gatto" * 299).refused(1, "300 tokens", f"{demo.config.context} tokens")


@pytest.mark.parametrize("command", [c for c in READERS if "--tokens" not in c], ids=" ".join)
def test_edits_reach_every_command_that_runs_the_model(gpt, command):
    probs = ["--probs", 2] * ("generate" in command)
    plain = gpt(*command, TEXT, "--json", *probs).json
    for edit in (
        ["--ablate", "0.1,1.0"],
        ["--steer", "re - gatto", "--steer-layer", 1],
        ["--rope-scale", 3],
    ):
        assert not close(gpt(*command, TEXT, "--json", *probs, *edit).json, plain)


def test_tokenize_then_decode_returns_the_file(gpt):
    text = small_text() + "<|endoftext|> \x1b 😀\n\n"
    ids = gpt("tokenize", stdin=text).out
    assert gpt("tokenize", "--decode", stdin=ids).out == text
    assert gpt("tokenize", "--decode", *ids.split()).out == text
    assert gpt("tokenize", "--count", stdin=text).out == f"{len(ids.split())}\n"


def test_special_tokens_only_on_request(gpt):
    assert gpt("tokenize", "<|endoftext|>", "--allow-special").out == "0\n"
    assert "0" not in gpt("tokenize", "<|endoftext|>").out.split()
    assert gpt("tokenize", "il", "--bos", "--json").json["tokens"] == ["<|endoftext|>", "il"]


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["generate", "", "--temperature", "-1"], "0 or more"),
        (["generate", "", "--temperature", "nan"], "0 or more"),
        (["generate", "", "--top-p", "2"], "between 0 and 1"),
        (["generate", "--temprature", "1"], "--temperature"),
        (["attend", "il", "--layer", "99"], "0 to 2"),
        (["attend", "il", "--head", "1.9"], "0 to 3"),
        (["attend", "il", "--ablate", "nine"], "LAYER.HEAD"),
        (["attend", "il", "--explain", "zebra"], "zebra"),
        (["attend", "il", "-o", "a.pdf"], ".html"),
        (["attend", "il", "-m", "demo", "-m", "gpt2"], "several -m"),
        (["embed", "--map", "re", "uomo"], "between 3"),
        (["embed", "--analogy", "re -"], "king - man"),
        (["inspect", "nxt"], "next"),
        (["inspect", "trace", "il", "--activation", "nope", "-o", "a.safetensors"], "nope"),
        (["inspect", "patch", "il re", "il re e", "--target", "topo"], "2 and 3"),
        (["explore", "il"], "terminal"),
        (["embed", "--near", ""], "no tokens"),
        (["embed", "il", "--word", ""], "is not in"),
        (["tokenize", "il", "gatto"], "quotes"),
        (["attend", "-i", "a.md", "-i", "b.md"], "one -i"),
        (["generate", "", "-n", "1", "--max-tokens=2"], "twice"),
        (["--seed", "1", "generate", "", "--seed", "2"], "twice"),
        (["train", "c.txt", "--val", "a", "--val", "b"], "--val is given twice"),
    ],
)
def test_wrong_usage(gpt, arguments, word):
    gpt(*arguments).refused(2, word)
    assert not list(Path().iterdir())


def test_options_may_come_first(gpt):
    assert (
        gpt("-q", "inspect", "--top", 2, "next", "il").out
        == gpt("inspect", "next", "il", "--top", 2).out
    )
    assert gpt("--seed", 3, "generate", "").out == gpt("generate", "", "--seed", 3).out
    assert gpt("--quiet", "inspect").err == ""
    assert gpt("--version").out.startswith("gpt 0.")


def test_output_files(gpt):
    data = gpt("attend", TEXT, "--json").json
    for name in ("a.json", "a.npy", "a.csv"):
        assert gpt("attend", TEXT, "-o", name).out == ""
    assert json.loads(Path("a.json").read_text(encoding="utf-8")) == data
    assert np.load("a.npy").tolist() == data["attention"]
    header, *rows = csv.reader(Path("a.csv").read_text(encoding="utf-8").splitlines())
    assert header[1:] == data["tokens"]
    np.testing.assert_allclose(
        np.array(rows)[:, 1:].astype(float), np.mean(data["attention"], axis=(0, 1)), atol=1e-6
    )


def test_vectors_of_many_lines_make_one_array(gpt):
    lines = [line[:100] for line in small_text(200_000).splitlines()] * 2
    assert gpt("embed", "--lines", "-o", "v.npy", stdin="\n".join(lines)).status == 0
    vectors = np.load("v.npy")
    assert vectors.shape == (len(lines), 64) and vectors.dtype == np.float32
    assert vectors[-5] == pytest.approx(
        gpt("embed", lines[-5].rstrip(), "--json").json["vector"], abs=1e-3
    )


def test_an_output_is_whole_or_absent_and_never_the_input(gpt):
    Path("v.json").write_text("il gatto\n")
    gpt("embed", "--lines", "-o", "v.json", stdin="il re\n" * 3000 + "la " * 900).refused(
        1, "context"
    )
    Path("link.json").symlink_to("v.json")
    gpt("embed", "-i", "link.json", "-o", "v.json").refused(2, "own input")
    with Path("v.json").open() as stdin:
        assert process("embed", "-o", "v.json", stdin=stdin).returncode == 2
    assert Path("v.json").read_text() == "il gatto\n" and len(list(Path().iterdir())) == 2
    gpt("embed", "il", "-o", "nowhere/v.json").refused(1, "nowhere")


def test_colour_follows_the_environment(gpt, monkeypatch):
    monkeypatch.setenv("COLORTERM", "truecolor")
    coloured = gpt("attend", TEXT, columns=80).out
    monkeypatch.setenv("NO_COLOR", "1")
    plain = gpt("attend", TEXT, columns=80).out
    assert "38;2;" in coloured and "38;" not in plain and uncoloured(plain) == uncoloured(coloured)


def test_help_does_not_import_numpy():
    code = (
        "import sys; from gptcli.cli.app import run; run(['--help']); "
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_quick_look_imports_nothing_slow():
    code = "import sys; from gptcli.cli.app import run; run(['attend', 'il']); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "numpy" in loaded and not {
        "numba",
        "torch",
        "jinja2",
        "textual",
        "huggingface_hub",
    } & {*loaded}


def test_shell_completion():
    asking = {"_GPT_COMPLETE": "complete_bash", "COMP_WORDS": "gpt inspect le", "COMP_CWORD": "2"}
    assert process(env=os.environ | asking).stdout.split() == [b"lens", b"learn"]


def test_a_closed_pipe_is_a_quiet_exit():
    with subprocess.Popen(
        [*GPT, "tokenize", "-q", "--lines", "-i", CORPUS],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as run:
        run.stdout.readline()
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_stdout_is_one_line_of_error():
    with Path("/dev/full").open("w") as full:
        done = process(
            "attend", "il", "-q", capture_output=False, stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (1, b"Error: No space left on device.\n")


@pytest.mark.parametrize(
    ("closing", "status", "said"),
    [(">&-", 1, b"stdout is closed"), ("2>&-", 0, b""), ("<&-", 0, b"")],
)
def test_a_closed_stream(closing, status, said):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {closing}', "sh", *GPT, "tokenize", "il"], capture_output=True
    )
    assert done.returncode == status and said in done.stderr and b"Traceback" not in done.stderr


def test_a_silent_pipe_is_announced_and_lines_are_answered_as_they_come():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A suite that runs in the background ignores Ctrl-C, and its children inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [*GPT, "generate", "-m", "demo", "--lines", "-n", "2"]
    with subprocess.Popen(command, text=True, preexec_fn=heed_ctrl_c, **pipes) as run:
        assert "Waiting" in run.stderr.readline()
        run.stdin.write("il gatto\n")
        run.stdin.flush()
        assert run.stdout.readline().strip()
        time.sleep(0.05)
        run.send_signal(signal.SIGINT)
        assert (run.wait(30), run.stderr.read().strip()) == (130, "")


def test_an_ascii_locale():
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "FORCE_COLOR": "1"}
    done = process("attend", "il perché 人生", env=os.environ | ascii_only)
    assert done.returncode == 0 and "␣perché" in done.stdout.decode()
