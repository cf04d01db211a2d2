import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import CORPUS, DECODERS, SHAPES, saved_model, small_text, texts
from hypothesis import given, strategies
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import gptcli
from gptcli import limits
from gptcli.analysis import patterns, prediction
from gptcli.analysis.attention import attention
from gptcli.analysis.edits import parse_sum
from gptcli.checkpoint.loading import Checkpoint, as_batch, load_model
from gptcli.model.taps import capture
from gptcli.model.transformer import forward

TEXT = "il gatto mangia il"


@given(texts, strategies.booleans(), strategies.booleans())
def test_attention_rows_sum_to_one(demo, text, words, no_sink):
    result = attention(demo, "il " + text + " re", words=words, no_sink=no_sink)
    assert result.attention.shape == (3, 4, len(result.tokens), len(result.tokens))
    assert_allclose(result.attention.sum(axis=-1), 1, atol=1e-5)
    assert not np.triu(result.attention, 1).any()


def test_words_sum_keys_and_average_queries(gpt):
    tokens, words = (
        gpt("attend", "il zorro re", "--head", "1.2", "--json", *more).json
        for more in ([], ["--words"])
    )
    assert words["tokens"] == ["il", "zorro", "re"] and (words["layers"], words["heads"]) == (
        [1],
        [2],
    )
    (fine,), (coarse,) = tokens["attention"][0], words["attention"][0]
    assert coarse[2][1] == pytest.approx(sum(fine[-1][1:-1]))
    assert coarse[1][0] == pytest.approx(np.mean([row[0] for row in fine[1:-1]]))


@pytest.mark.parametrize("shape", ["gpt2", "qwen3", "pythia", "bert"])
def test_the_worked_row_is_the_real_one(gpt, shape):
    flags = [TEXT, "-m", saved_model("m", SHAPES[shape]), "--head", "1.3", "--json"]
    row = gpt("attend", *flags, "--explain", "gatto").json
    odds = np.exp(np.array(row["k"]) @ row["q"] * row["scale"]) * ~np.array(row["masked"])
    assert_allclose(
        odds / odds.sum(), gpt("attend", *flags).json["attention"][0][0][row["position"]], atol=1e-5
    )
    gpt("inspect", "trace", TEXT, "-m", "m", "--activation", "*1.attn.z", "-o", "z.safetensors")
    assert_allclose(
        row["output"], load_file("z.safetensors")["blocks.1.attn.z"][row["position"], 3], atol=1e-5
    )


def test_next_score_lens_and_trace_agree(gpt):
    best = gpt("inspect", "next", TEXT, "--json").json["candidates"][0]
    scored = gpt("inspect", "score", TEXT + best["token"], "--json").json["tokens"]
    assert scored[0]["logprob"] is None and math.exp(scored[-1]["logprob"]) == pytest.approx(
        best["probability"], rel=1e-4
    )
    last = gpt("inspect", "lens", TEXT, "--json").json["layers"][-1]["candidates"][0]
    assert (last["id"], last["probability"]) == (
        best["id"],
        pytest.approx(best["probability"], rel=1e-4),
    )
    assert gpt("inspect", "trace", TEXT, "--json").json["stages"][-2]["values"][0] == pytest.approx(
        best["logit"], rel=1e-4
    )


def test_many_lines_are_predicted_in_order_as_each_alone(demo, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(prediction, "_TEXTS_AT_ONCE", 256)
    words = CORPUS.read_text(encoding="utf-8").split()
    lines = [" ".join(words[i : i + 1 + i * 7 % 12]) for i in range(300)]
    for line, result in zip(lines, prediction.predict(demo, lines, top=1), strict=True):
        ids = as_batch(demo.tokenizer.encode(line))
        logits = demo.logits(forward(demo.transformer, ids)[0, -1])
        assert result.candidates[0].logit == pytest.approx(logits.max(), abs=1e-3)


def test_attention_that_would_not_fit_in_memory_is_refused(gpt, monkeypatch):
    model = saved_model("m", replace(SHAPES["default"], context=10_000))
    monkeypatch.setattr(limits, "memory_limit", lambda: 200_000_000)
    attend = ["attend", "-m", model, "il gatto " * 2000]
    gpt(*attend).refused(1, "The mean of these heads", "200.0 MB")
    gpt(*attend, "--to", "il").refused(1, "One layer's attention", "200.0 MB")
    assert gpt("inspect", "trace", "-m", model, "il gatto " * 2000).status == 0


def test_what_each_filter_removed_adds_up(gpt):
    flags = ["inspect", "next", "il", "--top", 30, "--json"]
    plain, cut = gpt(*flags).json["candidates"], gpt(*flags, "--top-k", 20, "--top-p", 0.6).json
    kept = [
        a["probability"]
        for a, b in zip(plain, cut["candidates"], strict=True)
        if not b["removed_by"]
    ]
    assert sum(kept) + sum(each["probability"] for each in cut["removed"]) == pytest.approx(1)
    assert [each["removed_by"] for each in cut["candidates"][19:21]] == ["top-p", "top-k"]


def test_a_long_text_is_scored_whole(gpt):
    scored = gpt("inspect", "score", small_text(), "--by-position", "--json").json
    assert len(scored["tokens"]) == int(gpt("tokenize", "--count", small_text()).out)
    assert (
        scored["by_position"][0]["loss"]
        > scored["by_position"][-1]["loss"]
        == pytest.approx(scored["loss"])
    )
    words = sum(word["bits"] or 0 for word in scored["words"])
    assert words == pytest.approx(
        scored["loss"] * (len(scored["tokens"]) - 1) / math.log(2), rel=0.01
    )


@pytest.mark.parametrize("edits", [[], ["--ablate", "0.2", "--steer", "re - gatto"]])
@pytest.mark.parametrize("shape", DECODERS)
def test_direct_attribution_sums_to_the_logit(gpt, shape, edits):
    flags = [TEXT, "-m", saved_model("m", SHAPES[shape]), "--json", *edits]
    logits = {
        c["token"]: c["logit"]
        for c in gpt("inspect", "next", *flags, "--top", 300).json["candidates"]
    }
    why = gpt("inspect", "why", *flags, "--target", ".", "--versus", ",").json
    assert why["logit_difference"] == pytest.approx(logits["."] - logits[","], abs=1e-4)
    assert sum(part["contribution"] for part in why["components"]) == pytest.approx(
        why["logit_difference"], abs=1e-4
    )


@pytest.mark.parametrize("by", ["position", "head"])
@pytest.mark.parametrize("shape", ["gpt2", "qwen3"])
def test_patching_equals_one_whole_pass_for_each_patch(gpt, shape, by):
    model = load_model(str(saved_model("m", SHAPES[shape])))
    result = gpt(
        "inspect",
        "patch",
        "il re 1 e il",
        "il re 2 e il",
        "--target",
        ".",
        "--by",
        by,
        "-m",
        "m",
        "--json",
    ).json
    clean, corrupt = (as_batch(model.tokenizer.encode(f"il re {n} e il")) for n in (1, 2))
    for (layer, place), patched in np.ndenumerate(result["patched"]):
        name = f"blocks.{layer}.{'attn.z' if by == 'head' else 'resid_pre'}"
        at = np.s_[:, :, place] if by == "head" else np.s_[:, place]
        taps, kept = capture([name])
        forward(model.transformer, clean, taps=taps)

        def swap(x, at=at, source=kept[name]):
            x[at] = source[at]
            return x

        logits = model.logits(forward(model.transformer, corrupt, taps={name: swap})[0, -1])
        assert patched == pytest.approx(logits[model.tokenizer.backend.token_to_id(".")], abs=1e-4)


def test_one_learning_step_lowers_the_loss_by_about_what_the_gradient_promises(gpt):
    step = gpt("inspect", "learn", "il topo mangia il gatto", "--lr", 1e-6, "--json").json
    promised = 1e-6 * sum(part["norm"] ** 2 for part in step["gradients"])
    assert step["loss_before"] - step["loss_after"] == pytest.approx(promised, rel=0.05)


def test_gpt3s_size_and_the_cost_of_context(gpt):
    cost = gpt(
        "inspect", "cost", "--preset", "gpt3", "--context", 2048, "--context", 4096, "--json"
    ).json
    assert cost["parameters"] == pytest.approx(175e9, rel=0.005) == sum(cost["parts"].values())
    short, long = cost["contexts"]
    assert (
        short["linear_flops"]
        == pytest.approx(2 * 175e9 * 2048, rel=0.005)
        == long["linear_flops"] / 2
    )
    assert long["attention_flops"] == pytest.approx(4 * short["attention_flops"], rel=0.001)
    assert short["kv_cache_bytes"] == 2 * 96 * 12288 * 2048 * 2
    assert gpt("inspect", "cost", "--preset", "gpt2", "--json").json["parameters"] == 124_439_808


def test_rope_sees_only_distance(gpt):
    shifts = gpt("inspect", "positions", "--kind", "rope", "--json").json["shifts"]
    scores = np.array([each["score"] for each in shifts]).reshape(3, 4)
    assert np.ptp(scores, axis=1).max() < 1e-3 < np.ptp(scores, axis=0).min()


def test_pooling_follows_the_models_files(gpt):
    folder = saved_model("m", SHAPES["bert"])
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    first = gptcli.load("m").activations(TEXT, "blocks.1.resid_post")["blocks.1.resid_post"][0]
    modules = [
        {"type": f"sentence_transformers.models.{step}"}
        for step in ("Transformer", "Pooling", "Normalize")
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    assert_allclose(
        gpt("embed", TEXT, "-m", "m", "--json").json["vector"],
        first / np.linalg.norm(first),
        atol=1e-6,
    )
    (folder / "modules.json").write_text(json.dumps([*modules, {"type": "x.Dense"}]))
    gpt("embed", TEXT, "-m", "m").refused(1, "Dense")


def test_search_and_among(gpt):
    lines = ["la regina parla con il re", "il gatto mangia il topo", "il premio della polizza"]
    matches = gpt("embed", "--search", lines[1], "--top", 2, "--json", stdin="\n".join(lines)).json[
        "matches"
    ]
    assert len(matches) == 2 and matches[0] == {"text": lines[1], "similarity": pytest.approx(1)}
    Path("words.txt").write_text("gatto, l'uomo\nfelino zorro")
    found = gpt("embed", "--near", "gatto", "--among", "words.txt", "--json").json["neighbors"]
    assert {each["token"] for each in found} == {"l", "uomo", "felino", "zorro"}


@pytest.mark.parametrize("written", ["king - man + woman", "king-man+woman", " king −man +woman"])
def test_sums(written):
    assert parse_sum(written) == [(1, "king"), (-1, "man"), (1, "woman")]
    assert parse_sum("e-mail - New York") == [(1, "e-mail"), (-1, "New York")]


def test_what_the_demo_learned(gpt):
    """The claims in docs/models.md."""

    def after(text):
        return gpt("inspect", "next", text, "--json").json["candidates"][0]["token"]

    def nearest(*flags):
        return gpt("embed", *flags, "--json").json["neighbors"][0]["token"]

    assert after(TEXT) == " topo" and after("il topo mangia il") != " gatto"
    assert (
        nearest("--near", "gatto") == " felino"
        and nearest("--analogy", "re - uomo + donna") == " regina"
    )
    for word, senses in (
        ("pesca", ("sono andato a pesca", "ho mangiato una pesca")),
        ("calcio", ("marco gioca a calcio", "il latte contiene calcio")),
    ):
        by_layer = gpt("embed", *senses, "--word", word, "--json").json["by_layer"]
        assert by_layer[0][0][1] == pytest.approx(1) and by_layer[-1][0][1] < 0.7
    assert sum(file.stat().st_size for file in load_model("demo").folder.path.iterdir()) < 2_000_000


@pytest.mark.parametrize("shrink_to", [None, 5])
@pytest.mark.parametrize("no_sink", [False, True])
@pytest.mark.parametrize("words", [False, True])
@pytest.mark.parametrize("at_once", [1, 700])
def test_attention_is_the_same_some_rows_at_a_time(monkeypatch, at_once, words, no_sink, shrink_to):
    model, text = gptcli.load("demo"), "Ieri Giovanna è andata a pesca, e il gatto mangia il topo"

    def looks():
        found = model.attend(text, words=words, no_sink=no_sink, shrink_to=shrink_to)
        ranked = model.find_heads(text, from_="Giovanna", to="Ieri").heads
        return found.mean, found.attention, found.sink_share, [head.weight for head in ranked]

    whole = looks()
    monkeypatch.setattr(patterns, "_AT_ONCE", at_once)
    for in_parts, expected in zip(looks(), whole, strict=True):
        assert np.allclose(in_parts, expected, atol=1e-4)
    assert np.allclose(whole[1].sum(axis=-1), 1, atol=1e-4)


def test_repeated_short_calls_move_to_the_kernel_and_agree(monkeypatch):
    monkeypatch.setattr(Checkpoint, "packing_pays", lambda *_: True)
    model = gptcli.load("demo")
    first, *_, last = (model.run("il gatto mangia") for _ in range(12))
    assert "_packed" in vars(model) and np.allclose(first, last, atol=1e-3)
