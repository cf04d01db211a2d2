"""Models from along a run, and runs on lines with answers."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, TINY, corpus_file, process, saved_model, weights_of
from test_hub import Hub, error_of, hub  # noqa: F401

import gptcli
from gptcli.checkpoint.folder import Folder

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
SHAPE = {"layers": 1, "width": 16, "heads": 2, "context": 16, "vocab_size": 300}
ANSWERS = ["--lines", "--answer-after", "=", "--layers", 1, "--width", 32]


class Crash(BaseException):
    pass


def train(output, **settings):
    return gptcli.train(corpus_file(), output, **{"steps": 12, **SHAPE} | settings)


def snapshots_in(folder):
    kept = Folder(Path(folder)).snapshots()
    return {step: each.file("model.safetensors").read_bytes() for step, each in kept.items()}


def test_a_snapshot_is_the_model_at_its_step(gpt):
    report = train("m", snapshots=3)
    assert report.snapshots == [4, 8, 12] == list(snapshots_in("m"))
    train("plain")
    assert weights_of("plain") == weights_of("m")  # keeping them changes nothing

    def stop(now):
        if now.step == 8:
            raise ValueError

    with pytest.raises(ValueError):
        train("stopped", progress=stop)
    assert weights_of("stopped") == snapshots_in("m")[8]

    history = gpt("inspect", "training", "--heads", "-m", "m", "--json").json["snapshots"]
    assert history[1]["heads"] == gpt("inspect", "heads", "-m", "m@8", "--json").json["heads"]
    named = gpt("inspect", "training", "--heads", "-m", "m@12", "-m", "m@4", "--json").json
    assert named["snapshots"] == history[::2] and history[0] != history[1]
    assert "No induction head" in gpt("inspect", "training", "--heads", "-m", "m", columns=60).out

    gpt("inspect", "-m", "m@5").refused(1, "no snapshot at step 5", "4, 8, 12")
    gpt("inspect", "-m", "m@../../plain").refused(1, "no snapshot")
    gpt("inspect", "-m", "demo@5").refused(1, "--snapshots")
    gpt("inspect", "training", "--heads", "-m", "plain").refused(1, "--snapshots")
    gpt("inspect", "training", "--heads", "-m", "m", "-m", "plain").refused(2, "one model")
    gpt("train", "corpus.txt", "--from", "m@4", "-o", "m", "--overwrite").refused(2, "same folder")
    shutil.copytree("plain", "m@4")  # a folder's own name comes first
    assert gptcli.load("m@4").score("il re").loss == gptcli.load("plain").score("il re").loss


def test_snapshots_outlast_a_crash_and_never_mix_with_an_older_runs(monkeypatch):
    train("whole", snapshots=2, steps=4)
    train("old", snapshots=3, steps=3, seed=1)
    Path("old/snapshots/notes.txt").write_text("mine")
    old, new, moves = snapshots_in("old"), snapshots_in("whole"), 0

    def counted(move):
        def crashing(*arguments):
            nonlocal moves
            if (moves := moves - 1) <= 0:  # nothing moves after a crash
                raise Crash
            return move(*arguments)

        return crashing

    for moment in (2, 3, 15, 16, 34):
        shutil.copytree("old", "m")
        with monkeypatch.context() as patch, pytest.raises(Crash):
            moves = moment + 1
            for name in ("rename", "replace"):
                patch.setattr(Path, name, counted(getattr(Path, name)))
            train("m", snapshots=2, steps=4, overwrite=True)
        assert snapshots_in("m") in (old, {2: new[2]}, new), moment
        gptcli.train(output="m", resume=True)
        assert snapshots_in("m") == new and weights_of("m") == weights_of("whole")
        assert {path.name for path in Path("m/snapshots").iterdir()} == {"2", "4", "notes.txt"}
        shutil.rmtree("m")
    train("whole", steps=4, overwrite=True)
    assert not Path("whole/snapshots").exists()


def test_snapshots_of_lora_are_whole_models():
    options = {"from_": saved_model("base"), "lora": 2, "steps": 6, "lr": 0.02, "snapshots": 2}
    gptcli.train(corpus_file(), "m", **options)
    shutil.rmtree("base")
    assert gptcli.load("m@6").score("il re").loss == gptcli.load("m").score("il re").loss


def test_snapshots_that_would_fill_the_disk_are_refused(gpt, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    gpt("train", corpus_file(), *TINY, "--snapshots", 9, "-o", "m").refused(1, "9 snapshots")
    assert not Path("m").exists()


def test_after_a_hub_id_comes_a_revision(hub, monkeypatch):  # noqa: F811
    early, answer = saved_model("early").absolute(), Hub.answer
    shutil.copytree(train("trained", vocab_size=290).model, early, dirs_exist_ok=True)

    def by_revision(self, status, body, headers):
        if "step9" in self.path:
            return answer(self, 404, b"", {"X-Error-Code": "RevisionNotFound"})
        commit = {"X-Repo-Commit": "b" * 40} if self.served() == early else {}
        return answer(self, status, body, headers | commit)

    monkeypatch.setattr(Hub, "answer", by_revision)
    monkeypatch.setattr(Hub, "served", lambda x: early if "step1" in x.path else hub.folder)

    def loss(model):
        return json.loads(process("inspect", "score", "il re", "-m", model, "--json").stdout)[
            "loss"
        ]

    first = loss("someone/tiny@step1")
    assert first == pytest.approx(gptcli.load(early).score("il re").loss)
    assert all("step1" in path for path in hub.requests if "someone/tiny" in path)
    hub.requests.clear()
    assert loss("someone/tiny@step1") == first and hub.requests == []
    assert "no revision 'step9'" in error_of("inspect", "-m", "someone/tiny@step9")


def write_lines(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def test_only_answers_count_and_accuracy_is_that_of_greedy_decoding(gpt):
    pairs = [(f"{a}{b}{c}=", f"{c}{a}") for a in "abcdef" for b in "abcdef" for c in "abcdef"]
    held, own = pairs[::5], [pair for n, pair in enumerate(pairs) if n % 5]
    held[::4] = [(question, answer[0] * 3) for question, answer in held[::4]]  # against the rule
    write_lines("own.txt", map("".join, own))
    write_lines("held.txt", map("".join, [*held, own[0]]))
    flags = ["--val", "held.txt", "--tokenizer", "char", "--steps", 70, "--batch", 32, "--json"]
    done = gpt("train", "own.txt", *ANSWERS, *flags, "--precision", "float32", "-o", "m")
    report, model = done.json, gptcli.load("m")
    assert "1 of the 45 held-out lines" in done.err

    def accuracy(some):
        samples = model.generate([question for question, _ in some], temperature=0, max_tokens=4)
        return sum(x.text == answer for x, (_, answer) in zip(samples, some, strict=True)) / len(
            some
        )

    assert 0 < report["val_accuracy"] == accuracy(held) < 1
    assert report["train_accuracy"] == accuracy(own)
    scores = model.score([[*model.encode("".join(pair)), 0] for pair in held])
    losses = [loss for score in scores for loss in score.losses[4:]]
    assert report["val_loss"] == pytest.approx(sum(losses) / len(losses), abs=1e-4)
    assert "held-out lines" in gpt("inspect", "training", "-m", "m", columns=80).out
    assert gpt("inspect", "training", "-m", "m", "-o", "run.svg").status == 0
    assert "whole answers" in Path("run.svg").read_text()


def test_lines_without_answers_are_named(gpt):
    sums = (ROOT / "examples" / "addition.txt").read_text().splitlines()[:40]
    for line, words in (("1 + 1", "no '='"), ("1 + 1 = ", "nothing after '='")):
        gpt("train", write_lines("a.txt", [*sums, "", line]), *ANSWERS).refused(1, "line 42", words)
    write_lines("a.csv", ["text,n", *(f"{line},1" for line in sums), "2 + 2,1"])
    gpt("train", "a.csv", *ANSWERS).refused(1, "a.csv, line 42")
    gpt("train", write_lines("a.txt", sums), "--answer-after", "=").refused(2, "--lines")
    gpt("train", "a.txt", *ANSWERS, "--context", 4).refused(2, "raise --context")
    done = gpt("train", write_lines("a.txt", sums * 20), *ANSWERS, "--steps", 5, "--json")
    assert not done.json["val_is_new"] and "cannot tell a rule from memory" in done.err
