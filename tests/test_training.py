import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import SHAPES, TINY, corpus_file, random_model, saved_model, small_text, weights_of
from hypothesis import given, strategies

from gptcli.checkpoint.loading import load_model
from gptcli.errors import GptError
from gptcli.training import tuning
from gptcli.training.dataset import _shuffle
from gptcli.training.settings import read_settings

QUICK = [*TINY, "--steps", 20, "--json"]
NAMES = "\n".join(
    a + b + c
    for a in ("an", "lu", "ma", "pi")
    for b in ("r", "c", "ss", "n")
    for c in ("a", "o", "ella", "ino")
)


def settings_of(folder):
    return yaml.safe_load((Path(folder) / "train.yaml").read_text())


def test_a_run_learns_and_becomes_the_default_model(gpt):
    report = gpt("train", corpus_file(size=30_000), "--steps", 150, "--json").json
    assert report["model"] == str(Path("models/corpus")) and report["steps"] == 150
    assert report["val_bits_per_byte"] < 1.5
    summary = gpt("inspect", "--json")
    assert summary.json["parameters"] == report["parameters"] and "trained last" in summary.err
    assert summary.json["context"] == settings_of("models/corpus")["context"]


def test_the_reported_figure_is_that_of_the_held_out_text(gpt):
    Path("end.txt").write_text(end := small_text(6600)[6000:] + ".", encoding="utf-8")
    report = gpt("train", corpus_file(), "--val", "end.txt", *QUICK).json
    scored = gpt("inspect", "score", end, "--bos", "--json").json
    assert scored["bits_per_byte"] == pytest.approx(report["val_bits_per_byte"], rel=1e-5)
    assert scored["loss"] == pytest.approx(report["val_loss"], rel=1e-5)


def test_runs_repeat_and_never_replace_each_other(gpt):
    flags = ["train", corpus_file("demo.txt"), *QUICK, "--dropout", 0.1]
    first, second, other = (gpt(*flags, *seed).json["model"] for seed in ([], [], ["--seed", 1]))
    assert [Path(each).name for each in (first, second, other)] == ["demo-2", "demo-3", "demo-4"]
    assert weights_of(first) == weights_of(second) != weights_of(other)


@pytest.mark.parametrize(
    "flags",
    [[], ["--preset", "gpt2", "--steps", 15], ["--lines", "--tokenizer", "char", "--steps", 15]],
)
def test_train_yaml_reproduces_its_run(gpt, flags):
    assert gpt("train", corpus_file(size=3000), *flags, "-o", "a").status == 0
    assert gpt("train", "-c", "a/train.yaml", "-o", "b").status == 0
    assert weights_of("a") == weights_of("b")


def test_a_timed_run_records_its_steps(gpt):
    report = gpt("train", corpus_file(), "--time", "1s", "-o", "m", "--json").json
    assert settings_of("m")["steps"] == report["steps"] and "time" not in settings_of("m")


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.encode("utf-16"),
        lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.replace("è", "e\u0300").encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_model(gpt, save):
    Path("saved.txt").write_bytes(save(small_text()))
    clean = gpt("train", corpus_file(), *QUICK).json["model"]
    assert weights_of(gpt("train", "saved.txt", *QUICK).json["model"]) == weights_of(clean)
    assert weights_of(
        gpt("train", "-", *QUICK, stdin=save(small_text())).json["model"]
    ) == weights_of(clean)


@pytest.mark.parametrize(
    ("contents", "word"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b" \n" * 99, "empty"),
        (b"ciao", "too small"),
        (b"\x89PNG\0" * 99, "binary"),
        (b"perch\xe9 " * 99, "--encoding"),
    ],
)
def test_a_corpus_that_will_not_do_leaves_nothing_behind(gpt, contents, word):
    if contents is not None:
        Path("c.txt").write_bytes(contents)
    gpt("train", "c.txt").refused(1, word)
    assert not list(Path().glob("models/*"))


@pytest.mark.parametrize("text", [small_text(200), "a" * 5000, "人生の意味は何ですか" * 300])
def test_awkward_corpora_train(gpt, text):
    Path("c.txt").write_text(text, encoding="utf-8")
    assert math.isfinite(gpt("train", "c.txt", "--steps", 20, "--json").json["val_loss"])
    assert gpt("generate", "", "-n", 5).status == 0


def test_a_folder_is_read_in_order_and_what_is_skipped_is_said(gpt):
    Path("texts/.git").mkdir(parents=True)
    for name in ("b.txt", "a.txt", ".git/HEAD"):
        corpus_file(f"texts/{name}", 500 + len(name) * ord(name[0]))
    Path("texts/cat.png").write_bytes(b"\x89PNG\0\0")
    saved_model("texts/models/old")
    result = gpt("train", "texts", *QUICK)
    assert all(name in result.err for name in (".git", "cat.png", "old"))
    assert weights_of(result.json["model"]) == weights_of(
        gpt("train", "texts/a.txt", "texts/b.txt", *QUICK).json["model"]
    )


@given(strategies.integers(1, 500), strategies.integers(0, 9))
def test_each_pass_visits_everything_once(total, epoch):
    stride, shift, _ = _shuffle(0, epoch, total)
    assert sorted((n * stride + shift) % total for n in range(total)) == list(range(total))


def test_microgpt_has_its_published_size(gpt):
    Path("names.txt").write_text(NAMES + "\nabcdefghijklm\nnopqrstuvwxyz")
    assert (
        gpt("train", "names.txt", "--preset", "microgpt", "--steps", 300, "--json").json[
            "parameters"
        ]
        == 4192
    )
    items = gpt("generate", "--samples", 20, "--seed", 0).out.splitlines()
    assert len(items) == 20 and all(item.isalpha() for item in items)


def test_lines_ignore_blank_lines_and_trailing_spaces(gpt):
    Path("a.txt").write_text(NAMES + "\n")
    Path("b.txt").write_text("\n" + NAMES.replace("\n", "  \r\n\n"))
    first, second = (
        gpt("train", name, "--lines", "--steps", 20, "--json").json["model"]
        for name in ("a.txt", "b.txt")
    )
    assert weights_of(first) == weights_of(second)


@pytest.mark.parametrize("positions", ["rope", "learned", "sinusoidal", "none"])
@pytest.mark.parametrize("preset", ["default", "gpt2", "microgpt"])
def test_any_positions_with_any_preset(gpt, preset, positions):
    flags = [
        "--preset",
        preset,
        "--positions",
        positions,
        "--tokenizer",
        "word",
        "--layers",
        1,
        "--width",
        16,
    ]
    flags += ["--steps", 150, "--batch", 4, "--weight-decay", 0]
    assert gpt("train", corpus_file(size=20_000), *flags).status == 0
    orders = ("il cane morde l'uomo e", "l'uomo morde il cane e")
    first, second = (
        [c["logit"] for c in gpt("inspect", "next", text, "--json").json["candidates"]]
        for text in orders
    )
    assert np.allclose(first, second, atol=2e-6, rtol=0) == (positions == "none")


def test_another_models_tokenizer(gpt):
    assert gpt("train", corpus_file(), "--tokenizer", "demo", "--steps", 5).status == 0
    assert gpt("tokenize", "il gatto").out == gpt("tokenize", "il gatto", "-m", "demo").out


def test_the_best_weights_are_kept_when_the_loss_rises(gpt):
    Path("val.txt").write_text("la regina beve il latte con il ragazzo di napoli. " * 5)
    result = gpt(
        "train",
        corpus_file(size=600),
        "--val",
        "val.txt",
        "--steps",
        200,
        "--weight-decay",
        0,
        "--dropout",
        0,
        "--json",
    )
    losses = [
        m["val_loss"] for m in gpt("inspect", "training", "--json").json["metrics"] if m["val_loss"]
    ]
    assert (
        result.json["val_loss"] == pytest.approx(min(losses), rel=1e-3) and min(losses) < losses[-1]
    )
    assert "lowest at step" in result.err
    scored = gpt("inspect", "score", "-i", "val.txt", "--bos", "--json").json
    assert scored["loss"] == pytest.approx(result.json["val_loss"], rel=1e-5)


def test_a_loss_of_nan_stops_the_run_and_keeps_the_last_good_weights(gpt, monkeypatch):
    from gptcli.training.optimizer import Optimizer

    real = Optimizer.step

    def blowing_up(self, shares, number, *rest):
        shares[0]["embed.weight"] *= np.nan if number == 15 else 1
        real(self, shares, number, *rest)

    monkeypatch.setattr(Optimizer, "step", blowing_up)
    gpt("train", corpus_file(), *QUICK, "-o", "m").refused(1, "NaN", "last good weights")
    assert gpt("inspect", "score", "il gatto", "-m", "m", "--json").json["loss"] < math.log(300)


def test_nothing_of_the_users_is_replaced(gpt):
    corpus, theirs = corpus_file(), saved_model("theirs")
    (theirs / "config.json").write_text(json.dumps({"model_type": "llama"}))
    for flags in ([], ["--overwrite"], ["--resume"]):
        gpt("train", corpus, "-o", "theirs", *flags).refused(1, "left alone")
    assert gpt("train", corpus, *QUICK, "-o", "m").status == 0
    before = weights_of("m")
    Path("m/notes.txt").write_text("mine")
    gpt("train", corpus, "-o", "m").refused(1, "--overwrite")
    gpt("train", corpus, "--from", "m", "-o", "m", "--overwrite").refused(2, "same folder")
    gpt("train", "missing.txt", "-o", "m", "--overwrite").refused(1, "missing.txt")
    gpt("train", corpus, "-o", f"{corpus}/m").refused(1, "Cannot write")
    assert weights_of("m") == before
    assert gpt("train", corpus, *QUICK, "--seed", 1, "-o", "m", "--overwrite").status == 0
    assert weights_of("m") != before and Path("m/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("shape", ["default", "gpt2", "qwen2", "qwen3", "pythia", "llama3"])
def test_fine_tuning_improves_a_copy(gpt, shape):
    before = weights_of(saved_model("source", SHAPES[shape]))
    assert gpt("train", corpus_file(), "--from", "source", "--steps", 20, "-o", "tuned").status == 0
    losses = [
        gpt("inspect", "score", small_text(300), "-m", m, "--json").json["loss"]
        for m in ("source", "tuned")
    ]
    assert losses[1] < losses[0] and weights_of("source") == before
    assert load_model("tuned").config == SHAPES[shape]


@pytest.mark.parametrize(
    ("flags", "status", "word"),
    [
        (["--width", 30, "--heads", 4], 2, "1, 2, 3, 5"),
        (["--lr", "nan"], 2, "above 0"),
        (["--time", "soon"], 2, "90s"),
        (["--preset", "gpt5"], 2, "microgpt"),
        (["--vocab-size", 100], 2, "257"),
        (["--from", "demo", "--layers", 2], 2, "--layers"),
        (["--layers", 900, "--width", 64_000], 1, "memory"),
        (["--batch", 10**6, "--context", 1000], 2, "--batch"),
    ],
)
def test_bad_options(gpt, flags, status, word):
    gpt("train", corpus_file(), *flags).refused(status, word)


def test_yaml(gpt):
    Path("s.yaml").write_text(
        f"corpus: {corpus_file()}\nlr: 1e-3\ntime: 5m\nvocab-size: 300\nwidth: 16\nval: null\n"
    )
    assert gpt("train", "-c", "s.yaml", "--steps", 3, "--width", 8, "-o", "m").status == 0
    assert {"lr": 0.001, "steps": 3, "width": 8, "vocab_size": 300}.items() <= settings_of(
        "m"
    ).items()
    for text, word in [
        ("layer: 2", "layers?"),
        ("steps: many", "whole number"),
        ("a: " + "[" * 9999, "nested"),
        ("seed: 1\nseed: 2", "twice"),
        ("- 1", "name: value"),
        ("a: 'b", "s.yaml"),
    ]:
        Path("s.yaml").write_text(text)
        gpt("train", "-c", "s.yaml").refused(2, word)


@given(
    strategies.lists(
        strategies.sampled_from(
            [
                "lr",
                "steps",
                "corpus",
                "time",
                "lines",
                ": ",
                "\n",
                "- ",
                "[",
                "]",
                "{",
                "&a ",
                "*a",
                "!!python/name:os.x ",
                "1e3",
                "2",
                "x",
                "'",
                "---",
                "\t",
                "~",
                "? ",
            ]
        )
    ).map("".join)
)
def test_any_yaml_is_read_or_refused(text):
    Path("s.yaml").write_text(text)
    try:
        settings = read_settings(Path("s.yaml"))
    except GptError as error:
        assert "s.yaml" in str(error)
    else:
        assert settings.steps is None or type(settings.steps) is int


def test_a_run_that_learns_nothing_fails_and_is_not_kept(gpt):
    assert gpt("train", corpus_file(), *QUICK, "-o", "good").status == 0
    before, flags = weights_of("good"), ["train", "corpus.txt", "--from", "demo", "--steps", 10]
    gpt(*flags, "--lr", 5, "-o", "bad").refused(1, "learned nothing", "--lr below 5")
    gpt(*flags, "--lr", 5, "-o", "good", "--overwrite").refused(1, "learned nothing")
    assert not Path("bad").exists() and weights_of("good") == before
    assert "good" in gpt("inspect").err
    Path("val.txt").write_text("QXZ#@" * 99)
    gpt("train", "corpus.txt", *QUICK, "--val", "val.txt").refused(1, "learned nothing", "--val")


def test_a_rate_that_the_planner_set_too_high_is_lowered(gpt, monkeypatch):
    Path("new.txt").write_text(small_text(6000).replace("il ", "the "), encoding="utf-8")
    real = tuning.recipe_for
    monkeypatch.setattr(tuning, "recipe_for", lambda *how: tuning._scaled(real(*how), 60))
    result = gpt("train", "new.txt", "--from", "demo", "--steps", 20, "-o", "m", "--json")
    assert result.json["best_step"] > 0 and "starts again" in result.err
    assert gpt("train", "-c", "m/train.yaml", "-o", "again").status == 0
    assert weights_of("again") == weights_of("m")


def test_small_weights_are_tuned_at_a_lower_rate():
    model = random_model(SHAPES["pythia"])
    small = replace(model, weights={name: w / 10 for name, w in model.weights.items()})
    usual, lower = (tuning.recipe_for(each, 0).rates["adamw"].blocks for each in (model, small))
    assert usual == 2e-4 and 1e-5 < lower < 4e-5


def test_more_text_is_advised_only_for_a_text_learned_by_heart(gpt):
    heedless = ["--steps", 150, "--weight-decay", 0, "--dropout", 0]
    assert "More text" in gpt("train", corpus_file(size=1500), *heedless).err
    Path("sums.txt").write_text("".join(f"{a} {b}\n" for a in range(20) for b in range(20)))
    assert "More text" not in gpt("train", "sums.txt", "--lines", *TINY, "--steps", 150).err


def test_a_word_model_is_not_tuned_on_words_that_it_lacks(gpt):
    flags = ["--tokenizer", "word", "--steps", 5]
    assert gpt("train", corpus_file(), *flags, "-o", "words").status == 0
    Path("en.txt").write_text("".join(f"the cat number {n} sat down.\n" for n in range(99)))
    gpt("train", "en.txt", "--from", "words").refused(1, "vocabulary does not have")
    gpt("train", "en.txt", "--tokenizer", "words").refused(1, "vocabulary does not have")


def test_a_corpus_full_of_special_spellings_must_say_what_they_are(gpt):
    saved_model("chat")
    Path("c.txt").write_text("".join(f"<|im_start|>il re {n}<|im_end|>\n" for n in range(99)))
    flags = ["train", "c.txt", "--from", "chat", "--steps", 3]
    gpt(*flags).refused(1, "<|im_end|>", "--allow-special", "--raw")
    as_tokens, as_text = (
        int(re.search(r"on ([\d,]+) tokens", gpt(*flags, flag).err)[1].replace(",", ""))
        for flag in ("--allow-special", "--raw")
    )
    assert as_tokens < as_text / 2
    Path("c.txt").write_text(small_text() + "<|im_end|> ends a turn.", encoding="utf-8")
    assert gpt(*flags).status == 0


def test_a_borrowed_tokenizers_end_token_is_saved(gpt):
    (saved_model("bare") / "tokenizer_config.json").write_text("{}")  # as GPT-2's is
    assert gpt("train", corpus_file(), "--tokenizer", "bare", "--steps", 2, "-o", "m").status == 0
    assert json.loads(Path("m/tokenizer_config.json").read_text())["eos_token"] == "<|endoftext|>"
