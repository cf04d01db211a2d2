"""The input tokens' shares in `inspect why`, against whole passes over the changed texts."""

import numpy as np
import pytest
from helpers import DECODERS, SHAPES, saved_model, small_text, uncoloured

import gptcli
from gptcli.analysis import token_shares
from gptcli.analysis.random_tokens import substitutes

TEXT = "il gatto mangia il"
TARGET, VERSUS = 14, 12


def score(logits, target=TARGET, versus=VERSUS):
    last = logits[-1].astype(np.float64)
    return last[target] - (np.logaddexp.reduce(last) if versus is None else last[versus])


def drawn_for(model, ids):
    return substitutes(model._checkpoint.tokenizer, np.array(ids), 4, 0).tolist()


def drawing(gpt, *arguments):
    return " ".join(uncoloured(gpt("inspect", "why", *arguments, columns=100).out).split())


@pytest.mark.parametrize("versus", [VERSUS, None])
@pytest.mark.parametrize("shape", DECODERS)
def test_occlusion_equals_a_whole_pass_for_each_replacement(shape, versus):
    model = gptcli.load(str(saved_model("m", SHAPES[shape])), ablate="0.1")
    ids = model.encode(small_text(40))
    found, others = model.why(ids, TARGET, versus), drawn_for(model, ids)
    assert found.score == pytest.approx(score(model.run(ids), versus=versus), abs=1e-4)
    for at, token in enumerate(found.tokens):
        changed = [[*ids[:at], row[at], *ids[at + 1 :]] for row in others]
        assert ids not in changed
        lost = [found.score - score(logits, versus=versus) for logits in model.run(changed)]
        assert (token.attribution, token.low, token.high) == pytest.approx(
            (np.mean(lost), min(lost), max(lost)), abs=1e-3
        )


@pytest.mark.parametrize("versus", [VERSUS, None])
@pytest.mark.parametrize("shape", ["gpt2", "qwen3"])
def test_integrated_gradients_equal_a_sum_of_finite_differences(shape, versus):
    model, ids = gptcli.load(str(saved_model("m", SHAPES[shape]))), [270, 40, 280]
    found = model.why(ids, TARGET, versus, method="integrated-gradients")
    table, steps, expected = model.weights["embed.weight"], 100, np.zeros(len(ids))

    def score_of(inputs):
        return score(model.run(ids, taps={"embed": lambda _: inputs}), versus=versus)

    baselines = drawn_for(model, ids)
    for start in table[baselines]:
        step = (table[ids] - start) / steps
        for alpha, at in np.ndindex(steps, len(ids)):
            middle, nudge = start + (alpha + 0.5) * step, step / 2 * np.eye(len(ids))[at, :, None]
            expected[at] += (score_of(middle + nudge) - score_of(middle - nudge)) / len(baselines)
    shares, check = [token.attribution for token in found.tokens], found.completeness
    assert shares == pytest.approx(expected, abs=0.03 * np.abs(expected).sum())
    rise = found.score - np.mean([score(x, versus=versus) for x in model.run(baselines)])
    assert check.holds and (check.rise, check.total) == pytest.approx((rise, sum(shares)), abs=1e-4)


def test_an_integral_that_is_off_says_so(gpt, monkeypatch):
    flags = [TEXT, "-m", "demo", "--target", "topo", "--method", "integrated-gradients"]
    assert "That agrees" in drawing(gpt, *flags)
    monkeypatch.setattr(token_shares, "_WORK", 1)
    check = gpt("inspect", "why", *flags, "--json").json["completeness"]
    assert not check["holds"] and abs(check["total"] - check["rise"]) > 0.1
    assert "do not trust" in drawing(gpt, *flags)


def test_large_shares_have_the_sign_of_deleting_the_token():
    model, agreements = gptcli.load("demo"), []
    lines = [line for line in small_text().splitlines() if line][:30]
    for *ids, target in (model.encode(line)[:8] for line in lines):
        found = model.why(ids, target)
        shares = np.array([token.attribution for token in found.tokens])
        for at in np.flatnonzero(np.abs(shares) > np.abs(shares).max() / 4):
            lost = found.score - score(model.run(ids[:at] + ids[at + 1 :]), target, None)
            agreements.append(lost * shares[at] > 0)
    assert len(agreements) > 30 and np.mean(agreements) > 0.85


def test_a_long_text_has_its_likeliest_tokens_measured(gpt, monkeypatch):
    text = small_text(300) + "\nanna e marco vanno a roma. anna dà il libro a"
    flags = ["-m", "demo", "--target", "marco", "--versus", "anna"]

    def shares(*more):
        tokens = gpt("inspect", "why", text, *flags, *more, "--json").json["tokens"]
        return {at: t["attribution"] for at, t in enumerate(tokens) if t["attribution"] is not None}

    every = shares()
    monkeypatch.setattr(token_shares, "_WORK", 1)
    some = shares()
    assert len(some) == 10 < len(shares("--measure", 30)) == 30 < len(every)
    assert some == pytest.approx({at: every[at] for at in some}, abs=1e-3)
    assert set(sorted(every, key=lambda at: -abs(every[at]))[:3]) <= some.keys()
    assert "the 10 with the largest gradients" in drawing(gpt, text, *flags)
    assert gpt("inspect", "why", text, *flags).out.count("\t-\n") == len(every) - 10


@pytest.mark.parametrize("method", ["occlusion", "integrated-gradients"])
@pytest.mark.parametrize("options", [{"quantize": "int8"}, {"steer": "re - gatto"}, {"bos": True}])
def test_one_token_and_changed_models(method, options):
    model = gptcli.load("demo", **options)
    found = model.why("il", "gatto", method=method)
    expected = score(model.run("il"), model.encode(" gatto")[-1], None)
    assert found.score == pytest.approx(expected, abs=1e-3) and found.tokens[-1].attribution > 0


def test_the_seed_chooses_the_substitutes(gpt):
    first, again, other = (
        gpt("inspect", "why", TEXT, "--target", "topo", *seed).out
        for seed in ([], ["--seed", 0], ["--seed", 1])
    )
    assert first == again != other
